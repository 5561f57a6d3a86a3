"""Search one side's indexed breasts: choose a distance for each view, then fuse the views' results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from fourview.similar.distances import DISTANCES, chi_squared, euclidean
from fourview.types import Array

Fusion = Literal["shared", "none", "early", "score"]
KnownClass = Literal["normal", "abnormal"]
PATHOLOGIES = ("normal", "benign", "malignant")

K = 10
_FOREST_SAMPLE = 500  # the most breasts that a forest is fitted on
_TREES = 25
_BLOCK = 4096  # rows at a time, which stay in the processor's cache


@dataclass(frozen=True)
class Method:
    """A method says how the two views are combined, and whether a forest chooses their distances."""

    fusion: Fusion = "shared"
    select_distance: bool = True


_PAPER_METHOD = Method()


@dataclass(frozen=True)
class SideIndex:
    """A side index holds the indexed breasts of one side in memory, as parallel arrays."""

    ids: Array
    vectors: Array  # (2, breasts, attributes): the CC view's index, and the MLO view's
    patients: Array  # hashed
    pathologies: Array  # positions in PATHOLOGIES
    best_distances: Array  # (2, breasts), positions in DISTANCES; -1 outside the forests' sample

    def search(
        self, query: Array, patient: int, method: Method = _PAPER_METHOD, known: KnownClass | None = None
    ) -> Array:
        """Return the positions of up to K similar breasts of other patients.

        A breast that both views find counts twice.
        """
        allowed = self.patients != patient
        if known:
            allowed &= (self.pathologies == PATHOLOGIES.index("normal")) == (known == "normal")
        if method.fusion == "early":
            return _nearest(euclidean(query.ravel(), np.hstack([*self.vectors])), allowed, K)
        distances = [self._distances(view, query[view], method, known) for view in range(2)]
        if method.fusion == "score":
            return _nearest(np.sum([d / max(d.mean(), 1e-30) for d in distances], axis=0), allowed, K)
        if method.fusion == "none":
            return np.concatenate([_nearest(d, allowed, K // 2) for d in distances])
        return fuse(distances, allowed)

    def find_best_distances(self) -> Array:
        """Return `best_distances`: for a sample of breasts, the distance that best finds their pathology."""
        best = np.full((2, len(self.ids)), -1)
        sample = np.random.default_rng(0).permutation(len(self.ids))
        pool = sample[: 10 * _FOREST_SAMPLE]
        for view, vectors in enumerate(self.vectors):
            rows, pathologies = vectors[pool], self.pathologies[pool]
            for breast in sample[:_FOREST_SAMPLE]:
                others = self.patients[pool] != self.patients[breast]
                found = (_nearest(distance(vectors[breast], rows), others, K) for distance in DISTANCES)
                best[view, breast] = np.argmax(
                    [(pathologies[near] == self.pathologies[breast]).sum() for near in found]
                )
        return best

    @cached_property
    def _forests(self) -> list[RandomForestClassifier]:
        """Fit each view's distance selector. That is quick, and spares the index a stored pickle."""
        return [
            RandomForestClassifier(_TREES, min_samples_leaf=3, random_state=0).fit(
                vectors[best >= 0], best[best >= 0]
            )
            for vectors, best in zip(self.vectors, self.best_distances, strict=True)
        ]

    def _distances(self, view: int, query: Array, method: Method, known: KnownClass | None) -> Array:
        distance = chi_squared if known == "normal" else DISTANCES[0]
        if method.select_distance and known != "normal":
            distance = DISTANCES[self._forests[view].predict(query[None])[0]]
        rows = self.vectors[view]
        return np.concatenate([distance(query, rows[at : at + _BLOCK]) for at in range(0, len(rows), _BLOCK)])


def fuse(distances: Sequence[Array], allowed: Array, k: int = K) -> Array:
    """Return the half of each view's k nearest whose other view is nearest to the query's other view."""
    found = [_nearest(own, allowed, k) for own in distances]
    kept = [
        near[np.argsort(other[near], kind="stable")[: k // 2]]
        for near, other in zip(found, distances[::-1], strict=True)
    ]
    return np.concatenate(kept)


def _nearest(distances: Array, allowed: Array, k: int) -> Array:
    distances = np.where(allowed, distances, np.inf)
    near = np.argpartition(distances, min(k, len(distances)) - 1)[:k]
    near = near[np.lexsort((near, distances[near]))]
    return np.asarray(near[allowed[near]])
