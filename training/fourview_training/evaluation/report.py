"""Write the report of `validate` with an appendix on the runs, and the predictions beside it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fourview.evaluation import report
from fourview.evaluation.validation import validate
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
    appendix = templates.get_template("appendix.html").render(
        summaries=[evaluation.summary for evaluation in evaluations],
        confusions=[Counter((p.entry.label, p.flagged) for p in each.predictions) for each in evaluations],
        learning_curves=plots.learning_curves(evaluations),
        examples=[list(plots.examples(evaluation)) for evaluation in evaluations],
    )
    validations = [
        found.model_copy(update={"warnings": [*evaluation.warnings, *found.warnings]})
        for evaluation, found in zip(
            evaluations, validate([e.joined for e in evaluations], decisions=()), strict=True
        )
    ]
    return report.write_report(validations, folder, appendix)
