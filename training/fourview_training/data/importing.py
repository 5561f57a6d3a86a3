"""Turn a downloaded data set, or a DICOM folder with a label sheet, into manifest rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from fourview.data import splits
from fourview.data.manifest import Entry, unify_sources
from fourview.errors import FourviewError
from fourview.evaluation.outcomes import OutcomeRules
from fourview.types import Kind
from fourview_training.data.importers import ddsm, digital, folders, mias
from fourview_training.data.importers.common import Imported
from fourview_training.data.importers.files import Dropped

_IMPORTERS: dict[str, Callable[[Path], Iterator[Imported]]] = {
    "mini-ddsm": ddsm.mini_ddsm,
    "cbis-ddsm": ddsm.cbis_ddsm,
    "mias": mias.mias,
    "vindr": digital.vindr,
    "rsna": digital.rsna,
    "inbreast": digital.inbreast,
    "cdd-cesm": lambda root: digital.cdd_cesm(root, "CESM"),
    "cdd-cesm-low-energy": lambda root: digital.cdd_cesm(root, "DM"),
    "cmmd": folders.cmmd,
}
KINDS = (*_IMPORTERS, "dicom")


def import_data(
    kind: str,
    root: Path,
    labels: Path | None = None,
    source: str = "",
    keep: Sequence[str] = (),
    rules: OutcomeRules | None = None,
) -> tuple[list[Entry], list[Dropped]]:
    """Return the manifest's rows, and what was dropped.

    For `dicom`, `labels` is the sheet, `rules` say how to read it, and `keep` names the kinds of image to
    take besides real 2D.
    """
    if kind not in KINDS:
        raise FourviewError(f"no importer for {kind!r}; choose one of {', '.join(KINDS)}")
    if not (root.exists() if kind == "dicom" else root.is_dir()):
        raise FourviewError(f"no such folder: {root}")
    if (kind == "dicom") != (labels is not None):
        raise FourviewError("--labels SHEET goes with the dicom importer, which needs it")
    kinds: list[Kind] = [name for name in get_args(Kind) if name in keep]
    if keep and (kind != "dicom" or len(kinds) < len(set(keep))):
        raise FourviewError(f"--keep goes with the dicom importer, and takes {', '.join(get_args(Kind))}")
    found = list(
        folders.labelled_folder(root, labels, keep=kinds, rules=rules) if labels else _IMPORTERS[kind](root)
    )
    source = source or kind.removesuffix("-low-energy")
    found = _drop_disputed_files(found)
    entries = unify_sources(
        [replace(e, extra={"source": source, **e.extra}) for e in found if isinstance(e, Entry)]
    )
    if labels:
        splits.listed_splits(entry for entry in entries if "split" in entry.extra)
    return _label_breasts(entries), [item for item in found if isinstance(item, Dropped)]


def hold_out_test(entries: Sequence[Entry], share: float, seed: int) -> list[Entry]:
    """Keep a published test split, moving its patients into it whole; without one, draw it."""
    test = {entry.patient for entry in entries if entry.extra.get("split") == "test"}
    test = test or splits.draw_patients(entries, share, seed)
    listed = {entry.patient: entry.extra.get("split", "train") for entry in entries}
    return splits.with_splits(entries, listed | dict.fromkeys(test, "test")) if test else list(entries)


def _drop_disputed_files(found: Sequence[Imported]) -> list[Imported]:
    """Return the same items, but with a file dropped if its rows disagree on its patient, study or view."""
    claims = defaultdict(set)
    for item in found:
        if isinstance(item, Entry):
            claims[item.path].add((item.breast, item.view))
    return [
        Dropped("the sheet gives the file to different patients or views", str(item.path))
        if isinstance(item, Entry) and len(claims[item.path]) > 1
        else item
        for item in found
    ]


def _label_breasts(entries: Sequence[Entry]) -> list[Entry]:
    """Return one entry for each file, with a cancer seen in one view marked in all of the breast's."""
    cancers = {entry.breast for entry in entries if entry.label}
    unique = {entry.path: entry for entry in entries}.values()
    return [replace(e, label=int(e.breast in cancers)) for e in unique]
