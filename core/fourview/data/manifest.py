"""Read and write manifests: a row for each image, with its patient, study, view and its breast's label."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from fourview.data.ids import loose_id, read_id
from fourview.data.sheets import Row, loose_spelling, read_sheet, write_rows
from fourview.errors import FourviewError
from fourview.types import CONVENTIONAL, Kind, Side, View

COLUMNS = ("patient_id", "study_id", "path", "laterality", "view", "label")
SIDE_WORDS = {"l": Side.L, "left": Side.L, "r": Side.R, "right": Side.R}
PROJECTION_WORDS = {"cc": "CC", "mlo": "MLO"}
LABEL_WORDS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
KIND_COLUMN = "image_kind"
KIND_WORDS: dict[str, Kind | Literal["conventional"]] = {
    CONVENTIONAL: CONVENTIONAL,
    **dict.fromkeys(("synthesized", "synthesised", "synthetic"), "synthesized"),
    "tomosynthesis": "tomosynthesis",
    "contrast": "contrast",
}
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    "test": "test",
}


@dataclass(frozen=True)
class Entry:
    """An entry is one row of a manifest."""

    patient_id: str
    study_id: str
    path: Path
    view: View
    label: int | None
    extra: Mapping[str, str] = field(default_factory=dict, hash=False)  # the optional columns

    @property
    def source(self) -> str:
        return self.extra.get("source", "")

    @property
    def kind(self) -> Kind | None:
        named = KIND_WORDS[self.extra.get(KIND_COLUMN, CONVENTIONAL)]
        return None if named == CONVENTIONAL else named

    @property
    def patient(self) -> str:
        """Return a name that is unique across sources, which may number their patients alike."""
        return f"{self.source}/{self.patient_id}"

    @property
    def breast(self) -> tuple[str, str, Side]:
        """Return the patient, study and side, which the rows of one breast share."""
        return self.patient, self.study_id, self.view.side


def read_manifest(path: Path) -> list[Entry]:
    return merge_manifests([path])


def merge_manifests(paths: Sequence[Path]) -> list[Entry]:
    """Return the rows of all the manifests. A repeated row counts once, and a contradiction is refused."""
    rows, entries = [], []
    for path in paths:
        sheet, folder = read_sheet(path, COLUMNS[:-1]), path.parent.resolve()
        rows += sheet
        entries += [_entry(row, folder) for row in sheet]
    entries = unify_sources(entries)
    _refuse_split_exams(rows, entries)
    if not rows:
        raise FourviewError(f"{paths[0]} lists no image")
    labels: dict[tuple[str, ...], int] = {}
    views: dict[Path, Entry] = {}
    for row, entry in zip(rows, entries, strict=True):
        if entry.label is not None and labels.setdefault(entry.breast, entry.label) != entry.label:
            raise FourviewError(f"{row.where}: the label differs from an earlier row's for the same breast")
        if views.setdefault(entry.path, entry) != entry:
            raise FourviewError(f"{row.where}: an earlier row says otherwise of {row['path']}")
    return list(views.values())


def write_manifest(entries: Sequence[Entry], path: Path) -> None:
    """Write the entries as UTF-8 CSV, with paths relative to the manifest."""
    extras = list(dict.fromkeys(name for entry in entries for name in entry.extra))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        write_rows(file, [[*COLUMNS, *extras]])
        for entry in entries:
            relative = os.path.relpath(entry.path.resolve(), path.parent.resolve())
            cells = [
                entry.patient_id,
                entry.study_id,
                relative,
                entry.view.side,
                entry.view.projection,
                entry.label,
            ]
            write_rows(file, [[*cells, *(entry.extra.get(name, "") for name in extras)]])


def by_study(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Return the entries, grouped by patient and study."""
    studies = defaultdict(list)
    for entry in entries:
        studies[entry.patient, entry.study_id].append(entry)
    return list(studies.values())


def unify_sources(entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries with each source in its commonest spelling, so that no variant splits a patient."""
    counts = Counter(entry.source for entry in entries if entry.source)
    rarest_first = sorted(counts, key=lambda name: (-counts[name], name), reverse=True)
    commonest = {loose_spelling(name): name for name in rarest_first}
    variants = {name: usual for name in counts if (usual := commonest[loose_spelling(name)]) != name}
    return [
        replace(entry, extra={**entry.extra, "source": variants[entry.source]})
        if entry.source in variants
        else entry
        for entry in entries
    ]


def read_view_cells(row: Row, side_column: str, projection_column: str) -> View:
    """Return the view that the row's two cells name, such as "Left" and "cc"."""
    return View(row.choice(side_column, SIDE_WORDS) + row.choice(projection_column, PROJECTION_WORDS))


def _refuse_split_exams(rows: Sequence[Row], entries: Sequence[Entry]) -> None:
    """Refuse rows that are probably of one exam, but would count as two."""
    exams: dict[tuple[str, ...], dict[str, list[tuple[Row, Entry]]]] = defaultdict(lambda: defaultdict(list))
    for row, entry in zip(rows, entries, strict=True):
        ids = tuple(loose_id(name) for name in (entry.patient_id, entry.study_id))
        exams[ids][entry.source].append((row, entry))
    for by_source in exams.values():
        unsourced = by_source.get("", [])
        for source, listed in by_source.items():
            first_row, first = listed[0]
            for row, entry in listed:
                if (entry.patient_id, entry.study_id) != (first.patient_id, first.study_id):
                    raise FourviewError(
                        f"{row.where}: patient_id or study_id is spelled differently in {first_row.where}"
                    )
            # Sources may number their exams alike, but then the two are unlikely to share no view.
            if unsourced and {e.view for _, e in unsourced}.isdisjoint(e.view for _, e in listed):
                raise FourviewError(
                    f"{unsourced[0][0].where}: source is empty, but is {source!r} for the same study "
                    f"in {first_row.where}"
                )


def _entry(row: Row, folder: Path) -> Entry:
    extra = {name: value for name, value in row.cells.items() if name not in COLUMNS and value}
    if "split" in extra:
        extra["split"] = row.choice("split", SPLIT_WORDS)
    if KIND_COLUMN in extra:
        extra[KIND_COLUMN] = row.choice(KIND_COLUMN, KIND_WORDS)
    return Entry(
        patient_id=row.parse("patient_id", read_id),
        study_id=row.parse("study_id", read_id),
        path=Path(os.path.normpath(folder / row["path"].replace("\\", "/"))),
        view=read_view_cells(row, "laterality", "view"),
        label=row.choice("label", LABEL_WORDS) if row.get("label") else None,
        extra=extra,
    )
