"""Resample the patients of any number of cases, at a cost that hardly grows with that number."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

from fourview.evaluation.join import Cases
from fourview.evaluation.metrics import RESAMPLES, Curve
from fourview.types import Array

_MOST_BLOCKS = 1000
_CANCER_BINS, _OTHER_BINS = 400, 200


class Resamples:
    """Each method returns draws: the value in the cases themselves, and then that in each resample.

    Over 1,000 patients are first dealt at random into 1,000 blocks, and the blocks are resampled. That leaves
    a figure's variance as it is, and makes all the resamples one product of matrices. The same patients
    always get the same resamples, so that two sets of draws can be subtracted.
    """

    def __init__(self, patients: Array) -> None:
        names, numbers = np.unique(patients, return_inverse=True)
        self.patients = len(names)
        self._weights = _block_weights(min(self.patients, _MOST_BLOCKS))
        self._blocks = np.random.default_rng(0).permutation(self.patients)[numbers] % _MOST_BLOCKS

    def total(self, values: Array) -> Array:
        """Return the draws of the sum of one value for each case."""
        totals: Array = self._weights @ np.bincount(self._blocks, values).astype(np.float32)
        return totals.astype(float)

    def of_curve(self, cases: Cases, measure: Callable[[Curve], Mapping[str, Array]]) -> dict[str, Array]:
        """Return the draws of what `measure` finds in the cases' curve.

        The resamples merge neighbouring scores into bins. They are then shifted by what that changes in the
        cases themselves, whose own value is exact.
        """
        edges = np.union1d(
            _quantiles(cases.scores[cases.is_cancer], _CANCER_BINS), _quantiles(cases.scores, _OTHER_BINS)
        )
        bins = len(edges) - np.searchsorted(edges, cases.scores, side="right")
        cells, size = self._blocks * len(edges) + bins, self._weights.shape[1] * len(edges)
        cancers, others = (
            self._weights
            @ np.bincount(cells[chosen], minlength=size).reshape(-1, len(edges)).astype(np.float32)
            for chosen in (cases.is_cancer, ~cases.is_cancer)
        )
        exact, binned = measure(Curve.of(cases.scores, cases.is_cancer)[0]), measure(Curve(cancers, others))
        return {name: np.clip(draws - draws[0] + exact[name], 0, 1) for name, draws in binned.items()}


def _quantiles(scores: Array, count: int) -> Array:
    """Return up to `count` evenly ranked scores, with the lowest."""
    return np.sort(scores)[:: len(scores) // count + 1]


@lru_cache(maxsize=2)
def _block_weights(count: int) -> Array:
    """Return how often each block is drawn: once in the first row, and then as each resample draws it."""
    drawn = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    return np.array([np.ones(count), *(np.bincount(row, minlength=count) for row in drawn)], np.float32)
