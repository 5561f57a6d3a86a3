"""Account for every exam and every cancer: used, or left out and why."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from fourview.evaluation.join import Joined
from fourview.evaluation.labels import UNMATCHED
from fourview.types import Frozen

Stage = Literal["not_scored", "unmatched", "left_out", "used"]


class Loss(Frozen):
    """A loss counts the exams that are in no figure for one reason."""

    stage: Stage
    reason: str
    exams: int
    cancers: int


class Flow(Frozen):
    exams: int
    scored: int
    used: int
    losses: Sequence[Loss]
    unscored_cancers: int  # exams with cancer that got no score
    cancers_in_unscored_breasts: int  # in exams that are used, with the other breast's score
    cancers_without_side: int  # used per exam, but not per breast
    unmatched_rows: int  # of the outcomes
    unmatched_cancers: int  # among those rows
    cancers_outside_follow_up: int  # rows that match a patient, but are too early or late for all her exams

    def unused_cancer_warnings(self) -> Iterator[str]:
        """Yield a warning for each kind of cancer in the outcomes that labels no exam."""
        for count, why in (
            (self.unmatched_cancers, "match no exam"),
            (self.cancers_outside_follow_up, "are in no exam's follow-up"),
        ):
            if count:
                yield f"Cancers in the outcomes that {why}: {count:,}."


def exam_fates(joined: Joined) -> list[tuple[Stage, str]]:
    """Return the stage at which each exam ended, and why."""
    fates: list[tuple[Stage, str]] = [("used", "")] * len(joined.scores.sheet)
    for exam in np.flatnonzero(np.isnan(joined.labels.exams)):
        reason = joined.labels.why_unknown[exam]
        fates[exam] = "unmatched" if reason == UNMATCHED else "left_out", reason
    for exam in np.flatnonzero(np.isnan(joined.scores.exams)):
        fates[exam] = "not_scored", joined.scores.why_unscored(exam)
    return fates


def count_flow(joined: Joined) -> Flow:
    scores, labels, fates = joined.scores, joined.labels, exam_fates(joined)
    cancers = Counter(fates[exam] for exam in np.flatnonzero(labels.has_cancer))
    is_scored = ~np.isnan(scores.exams)
    is_used_cancer = is_scored & (labels.exams == 1)
    is_half_scored = np.isnan(scores.breasts).sum(axis=1) == 1
    is_hidden = is_half_scored & ((labels.breasts == 1) & np.isnan(scores.breasts)).any(axis=1)
    return Flow(
        exams=len(fates),
        scored=is_scored.sum(),
        used=len(joined.exams),
        losses=[
            Loss(stage=stage, reason=reason, exams=count, cancers=cancers[stage, reason])
            for (stage, reason), count in sorted(Counter(fates).items(), key=lambda item: (-item[1], item[0]))
            if stage != "used"
        ],
        unscored_cancers=(labels.has_cancer & ~is_scored).sum(),
        cancers_in_unscored_breasts=(is_used_cancer & is_hidden).sum(),
        cancers_without_side=(is_used_cancer & ~(labels.breasts == 1).any(axis=1)).sum(),
        unmatched_rows=(~labels.is_row_matched).sum(),
        unmatched_cancers=(~labels.is_row_matched & (joined.outcomes.labels == 1)).sum(),
        cancers_outside_follow_up=labels.is_row_outside.sum(),
    )
