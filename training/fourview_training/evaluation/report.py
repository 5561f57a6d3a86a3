"""Write the self-contained HTML report, and the predictions beside it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fourview.evaluation.metrics import RESAMPLES
from fourview.result import DEMO_NOTICE, RESEARCH_NOTICE
from fourview_training.evaluation import plots
from fourview_training.evaluation.evaluate import Evaluation
from fourview_training.evaluation.predictions import write_predictions


def write_report(evaluations: Sequence[Evaluation], folder: Path) -> Path:
    """Write both files into the folder, and return the report's path."""
    folder.mkdir(parents=True, exist_ok=True)
    write_predictions(
        [p for evaluation in evaluations for p in evaluation.predictions], folder / "predictions.csv"
    )
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    notices = [RESEARCH_NOTICE]
    if any(evaluation.summary.demo for evaluation in evaluations):
        notices.append(DEMO_NOTICE)
    page = templates.get_template("report.html").render(
        summaries=[evaluation.summary for evaluation in evaluations],
        confusions=[
            Counter((p.entry.label, p.flagged) for p in evaluation.predictions) for evaluation in evaluations
        ],
        curves=plots.curves(evaluations),
        examples=[list(plots.examples(evaluation)) for evaluation in evaluations],
        notices=notices,
        resamples=RESAMPLES,
    )
    (folder / "report.html").write_text(page, "utf-8")
    return folder / "report.html"
