"""Compute classification metrics, with 95% intervals from a bootstrap by patient."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np

from fourview.types import Array, Frozen

Aim = Literal["recall_rate", "sensitivity", "specificity"]

RESAMPLES = 2000
_ROUNDING = 1e-7  # so that 9 of 10 is at least 0.9


class Estimate(Frozen):
    """An estimate is a value with its 95% interval. It is None where undefined, as an AUC without cancers."""

    value: float | None
    low: float | None
    high: float | None

    def __str__(self) -> str:
        interval = f" ({self.low:.3f} to {self.high:.3f})" if self.low is not None else ""
        return "n/a" if self.value is None else f"{self.value:.3f}{interval}"


class Curve:
    """A curve has the rates at each threshold, from flagging nothing to flagging everything.

    It is made from the counts at each score, highest first. Leading axes hold resamples.
    """

    def __init__(self, cancers: Array, others: Array) -> None:
        found, alarms = (np.insert(a, 0, 0, axis=-1).cumsum(axis=-1, dtype=float) for a in (cancers, others))
        with np.errstate(invalid="ignore", divide="ignore"):
            self.sensitivity = found / found[..., -1:]
            self.specificity = 1 - alarms / alarms[..., -1:]
            self.recall_rate = (found + alarms) / (found + alarms)[..., -1:]
            self.auc = _auc(cancers, others)

    @classmethod
    def of(cls, scores: Array, is_cancer: Array) -> tuple[Self, Array]:
        """Return the cases' curve, and the threshold of each of its points but the first."""
        negated, ranks = np.unique(-scores, return_inverse=True)
        cancers = np.bincount(ranks, is_cancer)
        return cls(cancers, np.bincount(ranks) - cancers), -negated

    def meets(self, aim: Aim, share: float | Array) -> Array:
        """Return whether each point has at most that recall rate, or at least that of the other two."""
        if aim == "recall_rate":
            return np.less_equal(self.recall_rate, share + _ROUNDING)
        return np.greater_equal(getattr(self, aim), share - _ROUNDING)

    def sensitivity_at(self, aim: Aim, share: float | Array) -> Array:
        """Return the best sensitivity that meets the aim."""
        return self._best(self.sensitivity, aim, share)

    def ruled_out_at(self, sensitivity: float) -> Array:
        """Return the largest share of the cases that can go unflagged at that sensitivity."""
        return self._best(1 - self.recall_rate, "sensitivity", sensitivity)

    def _best(self, values: Array, aim: Aim, share: float | Array) -> Array:
        best = values.max(axis=-1, where=self.meets(aim, share), initial=0)
        return np.where(np.isnan(self.auc), np.nan, best)


class RankedScores:
    """The scores are ranked once, so that a resample is only a new weight for each breast."""

    def __init__(self, scores: Array, labels: Array, flags: Array) -> None:
        self._scores, self._labels, self._flags = scores, labels.astype(bool), flags.astype(bool)
        self._ranks = np.unique(-scores, return_inverse=True)[1]  # ties share one; 0 is the highest

    def measure(self, weights: Array) -> dict[str, float]:
        """Return every metric, counting each breast as often as its weight says."""
        cancers, others = weights * self._labels, weights * ~self._labels
        at_rank, others_at_rank = np.bincount(self._ranks, cancers), np.bincount(self._ranks, others)
        found, alarms = at_rank.cumsum(), others_at_rank.cumsum()
        positives, negatives = found[-1], alarms[-1]
        hits, false_hits = cancers[self._flags].sum(), others[self._flags].sum()
        with np.errstate(invalid="ignore", divide="ignore"):
            return {
                "auc": _auc(at_rank, others_at_rank),
                "average_precision": (at_rank * found / np.maximum(found + alarms, 1)).sum() / positives,
                "accuracy": (hits + negatives - false_hits) / (positives + negatives),
                "precision": hits / (hits + false_hits),
                "recall": hits / positives,
                "f1": 2 * hits / (positives + hits + false_hits),
                "pf1": 2 * (cancers * self._scores).sum() / (positives + (weights * self._scores).sum()),
                "sensitivity": hits / positives,
                "specificity": 1 - false_hits / negatives,
            }


def patient_weights(patients: Sequence[str]) -> Iterator[Array]:
    """Yield weights for the breasts: ones first, and then how often each resample draws their patients."""
    names, index = np.unique(patients, return_inverse=True)
    random = np.random.default_rng(0)
    yield np.ones(len(patients))
    for _ in range(RESAMPLES):
        yield np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))[index].astype(
            float
        )


def estimate(draws: Sequence[float] | Array) -> Estimate:
    """Return the first value, which is that of the data itself, with an interval from the resampled rest."""
    if not np.isfinite(draws[0]):
        return Estimate(value=None, low=None, high=None)
    low, high = np.nanpercentile(draws[1:], (2.5, 97.5)).round(4).tolist()
    return Estimate(value=round(float(draws[0]), 4), low=low, high=high)


def _auc(cancers: Array, others: Array) -> Any:
    """Return the area under the ROC curve, from the counts at each score. A tie counts half."""
    found = cancers.cumsum(axis=-1, dtype=float)
    return (others * (found - cancers / 2)).sum(axis=-1) / (found[..., -1] * others.sum(axis=-1))
