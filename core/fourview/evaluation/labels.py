"""Give each exam and each breast its label, from the outcomes and the follow-up window."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fourview.data.sheets import Sheet
from fourview.errors import FourviewError
from fourview.evaluation.matching import match_rows
from fourview.evaluation.outcomes import Outcomes, refuse_unread_dates
from fourview.types import Array

UNMATCHED = "the sheet has no row for it"
_UNKNOWN = "its row gives no outcome"
_ONE_BREAST = "only one of its breasts has an outcome"
_AFTER = "it was taken after a diagnosis"
_UNDATED_CANCER = "the patient has several studies; add a diagnosis_date, study_id or accession column"
_UNDATED_EXAM = "it has no date to count the follow-up from"
_TOO_RECENT = "its follow-up is not complete"


@dataclass(frozen=True)
class Labels:
    """The arrays have an item for each exam. A label is 1 for cancer, 0 for none, and NaN for unknown."""

    exams: Array
    breasts: Array  # (exams, 2): left and right
    why_unknown: Array  # "" where the exam has a label
    has_cancer: Array  # also true of an exam that is left out though it has, or may have, a cancer
    exam_rows: Array  # a row of the sheet that speaks of the exam, its cancer's if it has one; else -1
    breast_rows: Array  # (exams, 2): the row that gave each breast its label; else -1
    own_rows: Array  # with `own_exams`, each pair of a row and the one exam that it describes
    own_exams: Array
    is_row_matched: Array  # for each row of the sheet
    is_row_outside: Array  # likewise: a cancer whose patient has exams, but none in whose follow-up it lies

    def take(self, exams: Array) -> Self:
        """Return the labels of the exams with these indexes. What is known of the sheet's rows stays."""
        places = np.full(len(self.exams), -1)
        places[exams] = np.arange(len(exams))
        is_kept = places[self.own_exams] >= 0
        return replace(
            self,
            exams=self.exams[exams],
            breasts=self.breasts[exams],
            why_unknown=self.why_unknown[exams],
            has_cancer=self.has_cancer[exams],
            exam_rows=self.exam_rows[exams],
            breast_rows=self.breast_rows[exams],
            own_rows=self.own_rows[is_kept],
            own_exams=places[self.own_exams[is_kept]],
        )

    def requiring(self, breasts: Array) -> Self:
        """Return the labels, with an exam free of cancer only if each of these `breasts` is known to be."""
        is_half_known = (self.exams == 0) & (breasts & np.isnan(self.breasts)).any(axis=1)
        return replace(
            self,
            exams=np.where(is_half_known, np.nan, self.exams),
            why_unknown=np.where(is_half_known, np.array(_ONE_BREAST, object), self.why_unknown),
        )


def label_exams(exams: Sheet, dates: Array, outcomes: Outcomes) -> Labels:
    """Return the labels of the exams, which have the columns study_id, accession and patient_id."""
    rules, count = outcomes.rules, len(exams)
    rows, found, is_named = match_rows(exams, dates, outcomes)
    # Without a date to count from, an exam's own row is all that can speak of it.
    kept = is_named | ~(np.isnat(dates) & _marked(count, found[is_named]))[found]
    rows, found, is_named = rows[kept], found[kept], is_named[kept]
    label, diagnosed = outcomes.labels[rows], outcomes.diagnosis_dates[rows]
    has_side = outcomes.sides[rows].any(axis=1)
    sides = outcomes.sides[rows] | ~has_side[:, None]
    follow_up_ends = _add_months(dates, rules.follow_up_months)

    has_several = np.bincount(rows)[rows] > 1
    is_dated = (label == 1) & ~np.isnat(diagnosed)
    is_after = is_dated & (diagnosed < dates[found])
    is_prior = is_dated & (diagnosed > follow_up_ends[found])
    lacks_date = is_dated & ~is_named & np.isnat(dates[found])
    is_one_of_several = (label == 1) & ~is_dated & ~is_named & has_several
    is_cancer = (label == 1) & ~(is_after | is_prior | lacks_date | is_one_of_several)
    refuse_unread_dates(outcomes, rows[(label == 1) & ~is_named])
    _refuse_contradictions(outcomes, rows, found, is_cancer & ~is_dated, label == 0)

    # Later assignments overrule earlier ones: no cancer, then unknown, then cancer.
    breasts, breast_rows = np.full((count, 2), np.nan), np.full((count, 2), -1)
    why_unknown = np.full(count, UNMATCHED, object)

    def assign(pairs: Array, value: float, named_sides: Array | None = None, reason: str = "") -> None:
        why_unknown[found[pairs]] = reason
        for side in (0, 1):
            chosen = pairs if named_sides is None else pairs & named_sides[:, side]
            breasts[found[chosen], side] = value
            breast_rows[found[chosen], side] = -1 if named_sides is None else rows[chosen]

    if rules.unlisted_negative:
        breasts[:], why_unknown[:] = 0, ""
    assign(is_prior, 0)
    if _side_is_the_cancers(outcomes):
        assign(is_cancer, 0)
    assign(label == 0, 0, sides)
    assign(np.isnan(label), np.nan, sides, _UNKNOWN)
    for pairs, reason in (
        (is_after, _AFTER),
        (lacks_date, _UNDATED_EXAM),
        (is_one_of_several, _UNDATED_CANCER),
    ):
        assign(pairs, np.nan, reason=reason)
    assign(is_cancer & ~has_side, np.nan)
    assign(is_cancer & has_side, 1, sides)
    if rules.complete_until:
        for late, reason in (
            (np.isnat(dates), _UNDATED_EXAM),
            (follow_up_ends > np.datetime64(rules.complete_until), _TOO_RECENT),
        ):
            breasts[late], why_unknown[late] = np.nan, reason

    exam_rows = np.full(count, -1)
    for pairs in (~is_named, is_named, is_cancer):
        exam_rows[found[pairs]] = rows[pairs]
    is_own = is_named | (~has_several & ~is_prior)
    may_have_cancer = is_cancer | lacks_date | is_one_of_several | (is_after & is_named)
    is_row_matched = _marked(len(outcomes.sheet), rows)
    is_row_counted = _marked(len(outcomes.sheet), rows[may_have_cancer])
    return Labels(
        exams=np.where(why_unknown == "", _marked(count, found[is_cancer]), np.nan),
        breasts=breasts,
        why_unknown=why_unknown,
        has_cancer=_marked(count, found[may_have_cancer]),
        exam_rows=exam_rows,
        breast_rows=breast_rows,
        own_rows=rows[is_own],
        own_exams=found[is_own],
        is_row_matched=is_row_matched,
        is_row_outside=is_row_matched & (outcomes.labels == 1) & ~is_row_counted,
    )


def _side_is_the_cancers(outcomes: Outcomes) -> bool:
    """Return whether a row is a whole exam or patient, so that a cancer's other breast has none.

    That shows in the rows without cancer, none of which then names one side.
    """
    sides = outcomes.sides[outcomes.labels == 0]
    return len(sides) > 0 and bool((sides[:, 0] == sides[:, 1]).all())


def _refuse_contradictions(
    outcomes: Outcomes, rows: Array, exams: Array, cancers: Array, others: Array
) -> None:
    subjects = 4 * exams + outcomes.sides[rows] @ (1, 2)
    shared, first, second = np.intersect1d(subjects[cancers], subjects[others], return_indices=True)
    if len(shared):
        earlier, later = sorted((rows[cancers][first[0]], rows[others][second[0]]))
        raise FourviewError(
            f"{outcomes.sheet.row(later).where}: the label differs from that of the same breast or exam "
            f"in row {outcomes.sheet.numbers[earlier]}"
        )


def _add_months(dates: Array, months: int) -> Array:
    month = dates.astype("datetime64[M]")
    later: Array = (month + months).astype("datetime64[D]") + (dates - month.astype("datetime64[D]"))
    return later


def _marked(count: int, indexes: Array) -> Array:
    return np.bincount(indexes, minlength=count) > 0
