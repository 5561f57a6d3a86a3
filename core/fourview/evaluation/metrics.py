"""Compute classification metrics, with 95% intervals from a bootstrap by patient."""

from collections.abc import Iterator, Sequence

import numpy as np

from fourview.types import Array, Frozen

RESAMPLES = 2000


class Estimate(Frozen):
    """An estimate is a value with its 95% interval. It is None where undefined, as an AUC without cancers."""

    value: float | None
    low: float | None
    high: float | None

    def __str__(self) -> str:
        interval = f" ({self.low:.3f} to {self.high:.3f})" if self.low is not None else ""
        return "n/a" if self.value is None else f"{self.value:.3f}{interval}"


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
                "auc": (others_at_rank * (found - at_rank / 2)).sum() / (positives * negatives),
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


def estimate(draws: Sequence[float]) -> Estimate:
    """Return the first value, which is that of the data itself, with an interval from the resampled rest."""
    if np.isnan(draws[0]):
        return Estimate(value=None, low=None, high=None)
    low, high = np.nanpercentile(draws[1:], (2.5, 97.5)).round(4).tolist()
    return Estimate(value=round(draws[0], 4), low=low, high=high)
