"""The parity gate: a faster path counts only if it agrees with the FP32 original."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fourview.models.card import MAX_BATCH
from fourview.models.parity import CHANGED_FLAGS, drift
from fourview.models.scoring import sigmoid
from fourview.types import Array

ROUNDING_SHARE = 0.5  # of the limit, for a lower precision: some unseen exams move further than any seen
_BATCH_SIZES = (1, 2, 3)  # in turn, so that exams meet each batch position
_OUTPUT_TOLERANCE = 0.005  # of an exam's largest value


@dataclass(frozen=True)
class Verdict:
    drift: float  # the largest move of a logit; 1 is the limit
    changed_flags: int
    flags: int
    allowed: float  # drift

    @property
    def passed(self) -> bool:
        # Among under 100 flags, a share alone would fail a model for one score that lies at the threshold.
        return self.drift <= self.allowed and self.changed_flags <= max(1, CHANGED_FLAGS * self.flags)

    def __str__(self) -> str:
        outcome = "passes" if self.passed else "fails"
        moved = f"logits move {self.drift:.0%} of the limit ({self.allowed:.0%} allowed)"
        return f"{outcome}: {moved}, {self.changed_flags} of {self.flags} flags change"


class ParityGate:
    """The reference's logits on some exams, against which other ways to run the model are judged."""

    def __init__(
        self,
        reference: Callable[[Array], Array],
        exams: Array,
        threshold: float | None,
        max_batch: int = MAX_BATCH,
    ) -> None:
        self._exams, self._threshold, self._max_batch = exams, threshold, max_batch
        self._reference = _in_batches(reference, exams, max_batch)

    def judge(self, candidate: Callable[[Array], Array], allowed: float = 1) -> Verdict:
        """Return how far the candidate's logits and flags are from the reference's."""
        logits = _in_batches(candidate, self._exams, self._max_batch)
        changed = 0
        if self._threshold is not None:
            flags = sigmoid(np.stack([logits, self._reference])) >= self._threshold
            changed = int((flags[0] != flags[1]).sum())
        return Verdict(drift(logits, self._reference), changed, logits.size, allowed)

    def can_fail(self) -> bool:
        """Return whether the logits differ between exams. If they do not, any precision would pass."""
        return drift(np.roll(self._reference, 1, axis=0), self._reference) > 1


def differing_outputs(outputs: Mapping[str, Array], reference: Mapping[str, Array]) -> list[str]:
    """Return the names of the outputs that differ on most exams.

    On a few exams, a heat map may jump where a head's ReLU is just at zero.
    """

    def differs(found: Array, expected: Array) -> bool:
        errors, peaks = (np.abs(a).reshape(len(a), -1).max(axis=1) for a in (found - expected, expected))
        shares = errors / (peaks + 1e-3 * peaks.max() + 1e-9)
        return bool((shares <= _OUTPUT_TOLERANCE).mean() < 0.5)

    return [name for name in reference if differs(outputs[name], reference[name])]


def _in_batches(run: Callable[[Array], Array], exams: Array, max_batch: int) -> Array:
    ends = np.cumsum(np.resize(_BATCH_SIZES[:max_batch], len(exams)))
    return np.concatenate([run(batch) for batch in np.split(exams, ends[ends < len(exams)])])
