"""Read the scores that `fourview score` or the gateway wrote: one row an exam."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unicodedata import normalize

import numpy as np

from fourview.data.dates import DateOrder, read_dates
from fourview.data.ids import read_id
from fourview.data.sheets import Sheet, load_sheet, meaning_of
from fourview.errors import FourviewError
from fourview.evaluation.outcomes import EXAM_ALIASES, KEYS, UNKNOWN_WORDS, YES_OR_NO
from fourview.result import DEMO_NOTICE
from fourview.types import Array, Side

_BREAST_FIELDS = ("score", "flagged", "reason", "model", "model_version", "threshold")
_ALIASES = {
    **EXAM_ALIASES,
    **{f"{side.word}_{field}": (f"{side.lower()}_{field}",) for side in Side for field in _BREAST_FIELDS},
    "score": (),
}
_SCORE_COLUMNS = ("left_score", "right_score", "score")
_UNUSED = {"path", "notes", "skipped", "patient_name", "revision", "state", "status", "views", "breasts"} | {
    f"{prefix}_{field}"
    for prefix in ("left", "right", "l", "r")
    for field in ("logit", "percentile", "calibrated", "prevalence")
}
SCORE_FILE_COLUMNS = {*_ALIASES, *_UNUSED, "flagged", "demo", "notices"}


@dataclass(frozen=True)
class Scores:
    """Each array has an item for each exam. NaN stands for no score, or for no threshold to flag by."""

    sheet: Sheet
    dates: Array
    exams: Array  # the higher breast's score
    exam_flags: Array
    breasts: Array  # (exams, 2): left and right
    breast_flags: Array

    @property
    def is_demo(self) -> bool:
        return any(DEMO_NOTICE in notices for notices in set(self.sheet.column("notices")))

    @property
    def models(self) -> list[str]:
        """Return each model that gave a score, with its version and threshold."""
        found: set[tuple[str, ...]] = set()
        for side in Side:
            fields = (
                self.sheet.column(f"{side.word}_{name}") for name in ("model", "model_version", "threshold")
            )
            found.update(zip(*fields, strict=True))
        return sorted(
            f"{model} version {version}" + (f" (threshold {threshold})" if threshold else "")
            for model, version, threshold in found
            if model
        )

    def why_unscored(self, exam: int) -> str:
        reasons = (self.sheet.columns.get(f"{side.word}_reason") for side in Side)
        return (
            "; ".join(dict.fromkeys(cells[exam] for cells in reasons if cells and cells[exam]))
            or "no reason given"
        )


def read_scores(
    source: Path | Iterable[Mapping[str, object]],
    name: str = "the scores",
    threshold: float | None = None,
    date_order: DateOrder | None = None,
) -> Scores:
    """Return the scores in a CSV, Excel, Parquet or JSON Lines file, or in rows, which `name` then names.

    With a `threshold`, that decides what is flagged, in place of the file's own flags.
    """
    sheet = _load(source) if isinstance(source, Path) else Sheet.of(name, source, _ALIASES)
    if not sheet or sheet.columns.keys().isdisjoint(_SCORE_COLUMNS):
        raise FourviewError(f"{sheet.name} has no scores")
    _refuse_repeats(sheet)
    scores = np.array([sheet.parse(column, read_score, np.nan) for column in _SCORE_COLUMNS]).T
    if threshold is None:
        read_flag = partial(meaning_of, meanings={**YES_OR_NO, **dict.fromkeys(UNKNOWN_WORDS, np.nan)})
        columns = ("left_flagged", "right_flagged", "flagged")
        flags = np.array([sheet.parse(column, read_flag, np.nan) for column in columns], float).T
    else:
        flags = np.where(np.isnan(scores), np.nan, scores >= threshold)
    return Scores(
        sheet,
        read_dates(sheet, "study_date", date_order),
        exams=_higher_breast(scores),
        exam_flags=_higher_breast(flags),
        breasts=scores[:, :2],
        breast_flags=flags[:, :2],
    )


def _higher_breast(values: Array) -> Array:
    """Return the higher of the first two columns, or the third, the exam's own, where both are NaN."""
    higher = np.fmax(values[:, 0], values[:, 1])
    return np.where(np.isnan(higher), values[:, 2], higher)


def _load(path: Path) -> Sheet:
    if path.suffix.lower() == ".jsonl":
        return Sheet.of(str(path), _json_rows(path), _ALIASES)
    if path.suffix.lower() == ".parquet":
        return Sheet.of(str(path), _parquet_rows(path), _ALIASES)
    return load_sheet(path, [KEYS, _SCORE_COLUMNS], _ALIASES, _UNUSED)


def _parquet_rows(path: Path) -> Iterator[dict[str, object]]:
    import polars

    try:
        yield from polars.read_parquet(path, glob=False).drop(_UNUSED, strict=False).iter_rows(named=True)
    except polars.exceptions.PolarsError as error:
        raise FourviewError(f"{path} is not readable Parquet: {error}") from None


def _json_rows(path: Path) -> Iterator[dict[str, object]]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            try:
                result = json.loads(line)
                row = {name: value for name, value in result.items() if name not in _UNUSED}
                for side in Side:
                    row |= {
                        f"{side.word}_{name}": result["breasts"][side].get(name) for name in _BREAST_FIELDS
                    }
            except (ValueError, KeyError, TypeError, AttributeError):
                raise FourviewError(f"{path}, line {number} is not a result of `fourview score`") from None
            yield row


def read_score(cell: str) -> float:
    try:
        if math.isfinite(score := float(normalize("NFKC", cell).replace(",", "."))):
            return score
    except ValueError:
        pass
    if cell.lower() in UNKNOWN_WORDS:
        return math.nan
    raise ValueError("expected a number")


def _refuse_repeats(sheet: Sheet) -> None:
    first: dict[tuple[str, ...], int] = {}
    ids = (sheet.parse(key, read_id, "") for key in KEYS)
    for index, exam in enumerate(zip(*ids, sheet.column("study_date"), strict=True)):
        if (earlier := first.setdefault(exam, index)) != index:
            raise FourviewError(f"{sheet.row(index).where}: the same exam is in row {sheet.numbers[earlier]}")
