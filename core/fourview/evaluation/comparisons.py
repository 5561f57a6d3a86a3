"""Compare scores in pairs: with other scores, and with the radiologists' own decisions."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fourview.data.ids import loose_id
from fourview.data.sheets import meaning_of
from fourview.errors import FourviewError
from fourview.evaluation.figures import (
    Difference,
    Targets,
    compare_decisions,
    compare_scores,
)
from fourview.evaluation.join import Cases, Joined
from fourview.evaluation.outcomes import KEYS, UNKNOWN_WORDS, YES_OR_NO
from fourview.types import Array, Frozen

DECISION_COLUMNS = ("recalled", "recall", "radiologist_recall", "radiologist_recalled")
_DECISIONS: dict[str, float] = {
    **YES_OR_NO,
    **dict.fromkeys(("recall", "recalled", "abnormal"), 1),
    **dict.fromkeys(("no recall", "not recalled", "normal"), 0),
    **dict.fromkeys(UNKNOWN_WORDS, np.nan),
}


class Comparison(Frozen):
    """A comparison is with other scores, or with a column of the radiologists' decisions."""

    other: str
    per_exam: Difference
    per_breast: Difference | None = None


def against_scores(joined: Joined, others: Sequence[Joined], targets: Targets) -> Iterator[Comparison]:
    """Yield a comparison with each other set of scores that shares exams with these."""
    for other in others:
        keys = [
            key
            for key in (*KEYS, "study_date")
            if all(any(j.scores.sheet.column(key)) for j in (joined, other))
        ]
        theirs = {exam: index for index, exam in enumerate(_exam_ids(other, keys))}
        places = np.array(
            [theirs.get(exam, -1) for exam in _exam_ids(joined, keys)] or [-1] * len(joined.scores.sheet)
        )

        if per_exam := _compare_shared(joined.exams, other.exams, places, targets):
            per_breast = _compare_shared(joined.breasts, other.breasts, places, targets)
            yield Comparison(other=other.scores.sheet.name, per_exam=per_exam, per_breast=per_breast)


def against_decisions(joined: Joined, columns: Sequence[str]) -> Iterator[Comparison]:
    """Yield a comparison on the exams that each column decides. Either breast's recall is the exam's."""
    sheet, labels, cases = joined.outcomes.sheet, joined.labels, joined.exams
    for column in columns:
        if column not in sheet.columns:
            raise FourviewError(f"{sheet.name} has no column named {column}")
        cells = np.array(sheet.parse(column, partial(meaning_of, meanings=_DECISIONS), np.nan), float)
        recalled = np.full(len(labels.exams), np.nan)
        np.fmax.at(recalled, labels.own_exams, cells[labels.own_rows])
        if (is_decided := ~np.isnan(recalled[cases.exams])).any():
            difference = compare_decisions(cases.take(is_decided), recalled[cases.exams[is_decided]])
            yield Comparison(other=f"the radiologists ({column})", per_exam=difference)


def _exam_ids(joined: Joined, keys: Sequence[str]) -> Iterator[tuple[object, ...]]:
    sheet = joined.scores.sheet
    columns = (
        joined.scores.dates.tolist() if key == "study_date" else map(loose_id, sheet.column(key))
        for key in keys
    )
    return zip(*columns, strict=True)


def _compare_shared(ours: Cases, theirs: Cases, places: Array, targets: Targets) -> Difference | None:
    """Return the difference on the shared cases. `places` has each of our exams' row in theirs."""
    ids = 2 * places[ours.exams] + ours.sides, 2 * theirs.exams + theirs.sides
    shared, here, there = np.intersect1d(*ids, return_indices=True)
    return compare_scores(ours.take(here), theirs.take(there), targets) if len(shared) else None
