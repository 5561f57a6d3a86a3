"""Define `fourview validate`, which judges scores against a site's own outcomes."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fourview.errors import FourviewError
from fourview_cli.options import CompleteUntil, DateOrder, FollowUpMonths, Json, Outcomes, UnlistedNegative

if TYPE_CHECKING:
    from fourview.evaluation.validation import Validation


def validate(
    scores: Annotated[
        list[Path], Argument(help="Files from `fourview score -o`, or the gateway's CSV.", show_default=False)
    ],
    outcomes: Outcomes,
    out: Annotated[Path, Option(help="The folder for the report.")],
    unlisted_negative: UnlistedNegative = False,
    follow_up_months: FollowUpMonths = 12,
    complete_until: CompleteUntil = None,
    date_order: DateOrder = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Also give the figures by this column.")
    ] = None,
    decisions: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Compare with the radiologists' recalls in this column."),
    ] = None,
    threshold: Annotated[
        float | None, Option(help="Flag at this score, in place of the files' flags.")
    ] = None,
    recall_rate: Annotated[float, Option(min=0.001, max=1, help="Give the sensitivity at this.")] = 0.1,
    specificity: Annotated[float, Option(min=0.001, max=1, help="Give the sensitivity at this.")] = 0.9,
    sensitivity: Annotated[float, Option(min=0.001, max=1, help="Give the share ruled out at this.")] = 0.95,
    json: Json = False,
) -> None:
    """Judge scores against your own outcomes, and write a report."""
    from fourview.evaluation import validation
    from fourview.evaluation.figures import Targets
    from fourview.evaluation.join import join
    from fourview.evaluation.outcomes import OutcomeRules, read_outcomes
    from fourview.evaluation.report import write_exams, write_report
    from fourview.evaluation.scores import read_scores

    exams = out / "validated_exams.csv"
    if exams.resolve() in [path.resolve() for path in (*scores, outcomes)]:
        raise FourviewError(f"{exams} would be overwritten; name another --out")
    until = complete_until.date() if complete_until else None
    known = read_outcomes(outcomes, OutcomeRules(unlisted_negative, follow_up_months, until, date_order))
    joins = [join(read_scores(path, threshold=threshold, date_order=date_order), known) for path in scores]
    for joined in joins:
        validation.require_usable(joined)
    targets = Targets(recall_rate=recall_rate, specificity=specificity, sensitivity=sensitivity)
    validations = validation.validate(joins, targets, by or (), decisions or None)
    report = write_report(validations, out)
    write_exams(joins, exams)
    if json:
        print(*(each.model_dump_json() for each in validations), sep="\n")
    else:
        _print_validations(validations)
        print(f"Report: {report}")


def _print_validations(validations: Sequence["Validation"]) -> None:
    from fourview.evaluation.report import metric_titles, show
    from fourview.result import DEMO_NOTICE
    from fourview.system.progress import printable
    from fourview_cli.tables import print_table

    for each in validations:
        flow, levels = each.flow, (each.per_exam, each.per_breast)
        lines = [f"{each.scores}: {flow.exams:,} exams, {flow.scored:,} scored, {flow.used:,} used"]
        lines += [
            f"  {loss.exams:,} {loss.stage.replace('_', ' ')}: {loss.reason}" for loss in flow.losses[:10]
        ]
        lines.append(f"  {each.labelling}")
        lines += [f"  Warning: {warning}" for warning in each.warnings]
        if each.demo:
            lines.append(f"  {DEMO_NOTICE}")
        print(*map(printable, lines), sep="\n")
        rows = [("Number (with cancer)", *(f"{level.count:,} ({level.cancers:,})" for level in levels))]
        rows += [
            (title, *(" ".join(show(name, level.metrics.get(name))) for level in levels))
            for name, title in metric_titles(each.targets).items()
            if name in each.per_exam.metrics
        ]
        print_table(("", "Per exam", "Per breast"), rows)
