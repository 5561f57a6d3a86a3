"""Divide cases by age band, density, device and the other columns of the scores and the outcomes."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fourview.data.sheets import loose_spelling
from fourview.errors import FourviewError
from fourview.evaluation.join import Cases, Joined
from fourview.evaluation.outcomes import OUTCOME_COLUMNS
from fourview.evaluation.scores import SCORE_FILE_COLUMNS
from fourview.types import Array

_NOT_GIVEN, _RARE = "not given", "rare values"
USUAL_COLUMNS = ("age", "density", "manufacturer", "device_model", "image_kind")
_MOST_VALUES, _MOST_VALUES_IF_NAMED = 12, 100
_FEWEST_PATIENTS = 5  # a value that fewer share could identify them
_PERSONAL = re.compile(r"name|birth|^dob$|address|phone|mail|date|comment|note|patient|mrn|(^|_)id$")


@dataclass(frozen=True)
class Grouping:
    """A grouping gives each row of the scores, and of the outcomes, a number that indexes `names`."""

    column: str
    names: Sequence[str]  # the first stands for an empty cell
    of_exams: Array
    of_rows: Array  # with one more item at its end, for the cases that have no row

    def numbers(self, cases: Cases) -> Array:
        """Return each case's group. What the scores say goes before what the outcomes say."""
        own = self.of_exams[cases.exams]
        return np.where(own > 0, own, self.of_rows[cases.rows])


def groupings(
    joined: Joined, named: Collection[str] = (), left_out: Collection[str] = ()
) -> Iterator[Grouping]:
    """Yield a grouping for each `named` column, and for each other column that has a few shared values."""
    sheets = joined.scores.sheet, joined.outcomes.sheet
    present = {column for sheet in sheets for column in sheet.columns}
    if missing := set(named) - present:
        raise FourviewError(f"neither the scores nor the outcomes have a column named {min(missing)}")
    unasked = present - {*OUTCOME_COLUMNS, *SCORE_FILE_COLUMNS, *left_out, joined.outcomes.label_column}
    others = sorted(c for c in unasked if not _PERSONAL.search(c) and not c.startswith("shadow_"))
    for column in dict.fromkeys([*(name for name in USUAL_COLUMNS if name in present), *named, *others]):
        of_exams, of_rows = (sheet.column(column) for sheet in sheets)
        groups = _name_groups(column, Counter(of_exams) + Counter(of_rows))
        names = sorted(set(groups.values()), key=_reading_order)
        if column in named and len(names) > _MOST_VALUES_IF_NAMED:
            raise FourviewError(
                f"{column} has {len(names)} values; a subgroup column may have {_MOST_VALUES_IF_NAMED}"
            )
        is_expected = column in named or column in USUAL_COLUMNS
        if len(names) > (_MOST_VALUES_IF_NAMED if is_expected else _MOST_VALUES):
            continue
        numbers = {"": 0} | {cell: names.index(name) + 1 for cell, name in groups.items()}
        grouping = Grouping(
            column,
            [_NOT_GIVEN, *names],
            np.array([numbers[cell] for cell in of_exams]),
            np.array([*(numbers[cell] for cell in of_rows), 0]),
        )
        if is_expected:
            yield grouping
        elif (is_shared := _is_shared(grouping, joined))[1:].any():
            kept = np.where(is_shared, np.arange(len(is_shared)), len(is_shared))
            yield Grouping(column, [*grouping.names, _RARE], kept[grouping.of_exams], kept[grouping.of_rows])


def _is_shared(grouping: Grouping, joined: Joined) -> Array:
    """Return for each group whether enough patients are in it that its name identifies nobody."""
    size, levels = len(grouping.names), (joined.exams, joined.breasts)
    pairs = np.unique(np.concatenate([cases.patients * size + grouping.numbers(cases) for cases in levels]))
    is_shared = np.bincount(pairs % size, minlength=size) >= _FEWEST_PATIENTS
    is_shared[0] = True  # an empty cell shows nothing
    return is_shared


def age_band(cell: str) -> str:
    """Return the band of an age in years. Other text, such as a band, comes back as it is."""
    if not (years := re.fullmatch(r"(\d{1,3})([.,]\d+)? ?y?", cell, re.I)):
        return cell
    decade = int(years[1]) // 10 * 10
    if decade < 40:
        return "under 40"
    return f"{decade} to {decade + 9}" if decade < 70 else "70 and over"


def _reading_order(name: str) -> tuple[bool, str]:
    """Put "under 40" first, and "Room 2" before "Room 10"."""
    return not name.startswith("under "), re.sub(r"\d+", lambda number: number[0].zfill(9), name) + name


def _name_groups(column: str, cells: Counter[str]) -> dict[str, str]:
    """Return each cell's group: its age band, or the commonest of the spellings that mean the same."""
    del cells[""]
    if column == "age" or column.startswith("age_at"):
        return {cell: age_band(cell) for cell in cells}
    rarest_first = sorted(cells, key=lambda cell: (-cells[cell], cell), reverse=True)
    commonest = {loose_spelling(cell): cell for cell in rarest_first}
    return {cell: commonest[loose_spelling(cell)] for cell in cells}
