"""Write the self-contained HTML report, and the list of what became of each exam."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from fourview.data.sheets import write_rows
from fourview.evaluation.charts import COLORS, level_charts
from fourview.evaluation.figures import Targets
from fourview.evaluation.flow import exam_fates
from fourview.evaluation.join import Joined
from fourview.evaluation.metrics import RESAMPLES, Estimate
from fourview.evaluation.outcomes import KEYS
from fourview.evaluation.validation import Validation
from fourview.result import DEMO_NOTICE, RESEARCH_NOTICE
from fourview.system.private_files import create_private

_DECIMALS = {
    "auc": 3,
    "cancer_detection_rate": 2,
    "observed_to_expected": 2,
    "brier_score": 4,
}  # others: percent


def render_report(validations: Sequence[Validation], appendix: str = "") -> str:
    """Return the report as one HTML page that names no patient. `appendix` is trusted HTML for its end."""
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("report.html").render(
        validations=validations,
        notices=[RESEARCH_NOTICE, DEMO_NOTICE] if any(v.demo for v in validations) else [RESEARCH_NOTICE],
        titles=metric_titles(validations[0].targets),
        charts=level_charts("exam", [v.exam_curves for v in validations], [v.per_exam for v in validations])
        + level_charts("breast", [v.breast_curves for v in validations], [v.per_breast for v in validations]),
        colors=COLORS,
        show=show,
        resamples=RESAMPLES,
        appendix=appendix,
    )


def write_report(validations: Sequence[Validation], folder: Path, appendix: str = "") -> Path:
    """Write report.html into the folder, for its owner alone to read, and return its path."""
    folder.mkdir(parents=True, exist_ok=True)
    page = render_report(validations, appendix)
    with create_private(folder / "report.html") as file:
        file.write(page)
    return folder / "report.html"


def write_exams(joins: Sequence[Joined], path: Path) -> None:
    """Write each exam's IDs, score and label, and whether it was used, for its owner alone to read."""
    with create_private(path) as file:
        write_rows(file, [("scores", *KEYS, "score", "cancer", "stage", "reason")])
        for joined in joins:
            write_rows(file, _exam_rows(joined))


def metric_titles(targets: Targets) -> dict[str, str]:
    """Return each figure's title, in the order in which they are shown."""
    return {
        "auc": "AUC",
        "sensitivity": "Sensitivity",
        "specificity": "Specificity",
        "recall_rate": "Recall rate",
        "cancer_detection_rate": "Cancers detected per 1,000",
        "ppv": "PPV",
        "sensitivity_at_recall_rate": f"Sensitivity at {100 * targets.recall_rate:g}% recall",
        "sensitivity_at_specificity": f"Sensitivity at {100 * targets.specificity:g}% specificity",
        "sensitivity_at_their_specificity": "Sensitivity at their specificity",
        "ruled_out_at_sensitivity": f"Ruled out at {100 * targets.sensitivity:g}% sensitivity",
        "observed_to_expected": "Cancers observed / expected",
        "brier_score": "Brier score",
    }


def show(name: str, found: Estimate | None, sign: str = "") -> tuple[str, str]:
    """Return a figure's value and its interval as text. `sign` is "+" for a difference."""
    if found is None or found.value is None:
        return "n/a", ""
    form = f"{sign}.{_DECIMALS[name]}f" if name in _DECIMALS else f"{sign}.1%"
    interval = "" if found.low is None else f"({found.low:{form}} to {found.high:{form}})".replace("%", "")
    return f"{found.value:{form}}", interval


def _exam_rows(joined: Joined) -> Iterator[tuple[object, ...]]:
    sheet, labels = joined.scores.sheet, joined.labels
    scores = np.where(np.isnan(joined.scores.exams), "", joined.scores.exams.astype(object))
    cancers = np.select(
        [labels.exams == 1, labels.exams == 0, labels.has_cancer], ["yes", "no", "possibly"], ""
    )
    for *cells, fate in zip(
        *map(sheet.column, KEYS), scores, cancers.tolist(), exam_fates(joined), strict=True
    ):
        yield sheet.name, *cells, *fate
