"""Join scores to outcomes, into the cases that figures and thresholds are made from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fourview.evaluation.labels import Labels, label_exams
from fourview.evaluation.outcomes import Outcomes
from fourview.evaluation.scores import Scores
from fourview.types import Array


@dataclass(frozen=True)
class Cases:
    """A case is an exam, or a breast, that has both a score and a label."""

    scores: Array
    is_cancer: Array
    flags: Array  # 1 or 0; NaN without a threshold
    patients: Array  # a number for each
    exams: Array  # the case's row in the scores
    rows: Array  # its row in the outcomes, or -1
    sides: Array  # 0 for a left breast or an exam, 1 for a right breast

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, chosen: Array) -> Self:
        """Return the cases that a mask or an array of indexes chooses."""
        return type(self)(**{name: values[chosen] for name, values in vars(self).items()})


@dataclass(frozen=True)
class Joined:
    """Every exam of some scores, with its labels."""

    scores: Scores
    outcomes: Outcomes
    labels: Labels

    @cached_property
    def exams(self) -> Cases:
        scores, labels = self.scores, self.labels
        return self._cases(
            *(a[:, None] for a in (scores.exams, labels.exams, scores.exam_flags, labels.exam_rows))
        )

    @cached_property
    def breasts(self) -> Cases:
        scores, labels = self.scores, self.labels
        rows = np.where(labels.breast_rows < 0, labels.exam_rows[:, None], labels.breast_rows)
        return self._cases(scores.breasts, labels.breasts, scores.breast_flags, rows)

    @cached_property
    def _patients(self) -> Array:
        """Return a number for each exam's patient. An exam that names none is a patient of its own."""
        in_sheet = [*self.outcomes.sheet.column("patient_id"), ""]
        in_scores = self.scores.sheet.column("patient_id")
        names = [
            name or in_sheet[row] for name, row in zip(in_scores, self.labels.exam_rows.tolist(), strict=True)
        ]
        numbers = {name: number for number, name in enumerate(sorted(set(names)))}
        return np.array([numbers[name] if name else -1 - exam for exam, name in enumerate(names)])

    def _cases(self, scores: Array, labels: Array, flags: Array, rows: Array) -> Cases:
        known = exams, sides = np.nonzero(~np.isnan(scores) & ~np.isnan(labels))
        return Cases(
            scores[known], labels[known] == 1, flags[known], self._patients[exams], exams, rows[known], sides
        )


def join(scores: Scores, outcomes: Outcomes, labels: Labels | None = None) -> Joined:
    """Return the scores with their labels. Give the `labels` if they were made among more exams."""
    labels = labels or label_exams(scores.sheet, scores.dates, outcomes)
    is_scored = ~np.isnan(scores.breasts)
    # A score for the exam alone speaks of both breasts.
    return Joined(scores, outcomes, labels.requiring(is_scored | ~is_scored.any(axis=1, keepdims=True)))
