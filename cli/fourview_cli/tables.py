"""Print results for people to read."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from fourview.evaluation.metrics import Estimate
from fourview.result import Result, Selection
from fourview.system.progress import printable
from fourview.types import View

if TYPE_CHECKING:
    from fourview.archive.output import Summary
    from fourview.similar.query import Similar
    from fourview_training.evaluation.summary import RunSummary
    from fourview_training.jigsaw.compare import PipelineFigures


def print_selection(selection: Selection) -> None:
    rows: list[tuple[str, str, str]] = []
    for view in View:
        for image in selection.views.get(view, ()):
            detail = (
                "box {2}x{3} at {0},{1}".format(*image.box)
                + f"; view from {image.view_source}; VOI {image.voi}"
            )
            rows.append(
                (view, image.path or image.sop_uid, detail + (f"; {image.preview}" if image.preview else ""))
            )
        if view not in selection.views:
            rows.append((view, "missing", ""))
    rows += [("skipped", image.path or image.sop_uid, image.reason) for image in selection.skipped]
    print(printable(f"Study {selection.study_uid}"))
    print_table(("View", "Image", "Detail"), rows)
    print(*(printable(f"  Note: {note}") + "\n" for note in selection.notes), sep="")


def print_result(result: Result) -> None:
    patient = f" of patient {result.patient_id}" if result.patient_id else ""
    lines = [f"Study {result.study_uid}{patient}: {result.status.replace('_', ' ')}"]
    for side, breast in result.breasts.items():
        outcome = f"no score: {breast.reason}"
        if breast.score is not None:
            flag = "  FLAGGED" if breast.flagged else ""
            outcome = f"{breast.score:.3f}{flag}  ({breast.model} version {breast.model_version})"
        lines.append(f"  {side.word:5}  {outcome}")
    lines += [f"  Skipped {image.path or image.sop_uid}: {image.reason}" for image in result.skipped]
    lines += [f"  Note: {note}" for note in (*result.notes, *result.notices)]
    print(*map(printable, lines), sep="\n", flush=True)


def print_summary(summary: "Summary") -> None:
    counts = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in summary.studies.items())
    resumed = f"; {summary.resumed} of them from an earlier run" if summary.resumed else ""
    print(f"Studies in {summary.output}: {counts}{resumed}")
    print(f"Skipped files in {summary.skipped_list}: {summary.skipped_files}")


def print_evaluations(summaries: Sequence["RunSummary"]) -> None:
    rows = [("breasts (cancers)", *(f"{summary.breasts} ({summary.cancers})" for summary in summaries))]
    rows += [(name, *(str(summary.metrics[name]) for summary in summaries)) for name in summaries[0].metrics]
    if len(summaries) > 1:
        rows.append(("auc minus the first's", *(str(summary.auc_difference or "") for summary in summaries)))
    print_table(("", *(summary.run for summary in summaries)), rows)


def print_comparison(outcomes: Sequence["PipelineFigures"]) -> None:
    rows = [("puzzle accuracy", *(str(outcome.puzzle_accuracy or "") for outcome in outcomes))]
    for group, metrics in outcomes[0].groups.items():
        defined = (name for name, found in metrics.items() if found.value is not None)
        rows += [
            (f"{name}, {group}", *(str(outcome.groups[group][name]) for outcome in outcomes))
            for name in defined
        ]
    rows.append(("auc minus the first's", "", *(str(outcome.auc_difference) for outcome in outcomes[1:])))
    rows.append(("t-test's p", *("" if o.p_value is None else f"{o.p_value:.3f}" for o in outcomes)))
    print_table(("", *(outcome.pipeline for outcome in outcomes)), rows)


def print_estimates(table: Mapping[str, Mapping[str, Estimate]]) -> None:
    rows = [(name, *map(str, figures.values())) for name, figures in table.items()]
    print_table(("", *next(iter(table.values()))), rows)


def print_similar(similar: "Similar") -> None:
    lines = [f"Study {similar.study_uid}" + ("" if similar.breasts else ": no breast can be compared")]
    for side, found in similar.breasts.items():
        lines.append(
            f"  {side.word}: " + ", ".join(f"{share:.0%} {name}" for name, share in found.shares.items())
        )
        lines += [
            f"    {case.pathology:9}  patient {case.patient_id}, study {case.study_id}"
            for case in found.cases
        ]
    if similar.picture:
        lines.append(f"  Picture: {similar.picture}")
    print(*map(printable, lines), sep="\n")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(
        *(Column(printable(name), overflow="fold") for name in header), box=box.SIMPLE_HEAD, show_edge=False
    )
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 500  # a pipe gets whole lines
    console.print(table)
