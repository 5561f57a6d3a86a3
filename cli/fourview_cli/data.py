"""Define `fourview data`, which makes and merges manifests."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from fourview.errors import FourviewError
from fourview_cli.options import DateOrder, FollowUpMonths, UnlistedNegative

if TYPE_CHECKING:
    from fourview.data.manifest import Entry

app = Typer(no_args_is_help=True, help="Make and merge manifests.")

Out = Annotated[Path, Option("--out", "-o", help="The manifest to write.")]
_KINDS = "mini-ddsm, vindr, inbreast, rsna, cmmd, cbis-ddsm, mias, cdd-cesm, cdd-cesm-low-energy or dicom."


@app.command("import")
def import_(
    kind: Annotated[str, Argument(help=_KINDS)],
    path: Annotated[Path, Argument(help="The data set's folder; for dicom, also a zip or a DICOMDIR.")],
    out: Out,
    labels: Annotated[Path | None, Option(help="For dicom: a CSV or Excel sheet, as for `validate`.")] = None,
    test_share: Annotated[
        float, Option(min=0, max=0.9, help="Of the patients, if no split is published.")
    ] = 0.2,
    seed: int = 0,
    source: Annotated[str, Option(help="Patient IDs are unique within a source.", show_default="KIND")] = "",
    keep: Annotated[
        list[str] | None,
        Option(help="For dicom: also take synthesized, contrast, tomosynthesis or implant views."),
    ] = None,
    unlisted_negative: UnlistedNegative = False,
    follow_up_months: FollowUpMonths = 12,
    date_order: DateOrder = None,
) -> None:
    """Turn a public data set, or a DICOM folder with a label sheet, into a manifest."""
    from fourview.evaluation.outcomes import OutcomeRules
    from fourview_training.data.importing import hold_out_test, import_data

    if labels and out.resolve() == labels.resolve():
        raise FourviewError("--out would overwrite the label sheet")
    rules = OutcomeRules(unlisted_negative, follow_up_months, date_order=date_order)
    entries, dropped = import_data(kind, path, labels, source, keep or (), rules)
    first = {item.reason: item.where for item in reversed(dropped)}
    for reason, count in Counter(item.reason for item in dropped).most_common():
        print(f"Dropped {count}: {reason} (first: {first[reason]})")
    if not entries:
        raise FourviewError(f"found no usable image in {path}")
    _write(hold_out_test(entries, test_share, seed), out)


@app.command()
def merge(
    manifests: list[Path],
    out: Out,
    test_share: Annotated[float, Option(min=0, max=0.9, help="Above 0: draw the test split anew.")] = 0,
    seed: int = 0,
) -> None:
    """Join manifests into one."""
    from fourview.data.manifest import merge_manifests
    from fourview.data.splits import draw_patients, listed_splits, with_splits

    entries = merge_manifests(manifests)
    if test_share:
        test = draw_patients(entries, test_share, seed)
        entries = with_splits(entries, {e.patient: "test" if e.patient in test else "train" for e in entries})
    listed_splits(entries)
    if {"mini-ddsm", "cbis-ddsm"} <= {entry.source for entry in entries}:
        print(
            "Warning: mini-ddsm and cbis-ddsm hold the same women under other IDs, so any split of them leaks"
        )
    _write(entries, out)


def _write(entries: Sequence["Entry"], out: Path) -> None:
    """Write the manifest, and print what each split holds."""
    from fourview.data.manifest import by_study, write_manifest

    write_manifest(entries, out)
    for split in sorted({entry.extra.get("split", "") for entry in entries}):
        part = [entry for entry in entries if entry.extra.get("split", "") == split]
        studies = by_study(part)
        whole = sum(len({e.view for e in study}) == 4 for study in studies)
        breasts = {e.breast: e.label for e in part}
        print(
            f"{split or 'Found'}: {len(part)} images, {len({e.patient for e in part})} patients, "
            f"{len(studies)} studies ({whole} with four views), "
            f"{len(breasts)} breasts ({sum(label == 1 for label in breasts.values())} with cancer)"
        )
    print(f"Wrote {out}")
