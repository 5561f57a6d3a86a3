"""The paper's five distances, from one signature to each row of many."""

from collections.abc import Callable

import numpy as np

from fourview.pixels.pyramid import Pixels

_TINY = np.float32(1e-30)


def euclidean(query: Pixels, rows: Pixels) -> Pixels:
    return np.asarray(np.sqrt(_dot(difference := rows - query, difference)))


def manhattan(query: Pixels, rows: Pixels) -> Pixels:
    return _sum(np.abs(rows - query))


def canberra(query: Pixels, rows: Pixels) -> Pixels:
    return _sum(np.abs(rows - query) / _magnitudes(query, rows))


def chi_squared(query: Pixels, rows: Pixels) -> Pixels:
    """Over magnitudes, since a skewness may be negative."""
    return _dot(difference := rows - query, difference / _magnitudes(query, rows))


def pearson(query: Pixels, rows: Pixels) -> Pixels:
    """One minus the correlation."""
    query, rows = query - query.mean(), rows - _sum(rows)[:, None] / len(query)
    return np.asarray(
        1 - np.einsum("ij,j->i", rows, query) / (np.sqrt(_dot(rows, rows) * (query @ query)) + _TINY)
    )


DISTANCES: tuple[Callable[[Pixels, Pixels], Pixels], ...] = (
    euclidean,
    manhattan,
    canberra,
    chi_squared,
    pearson,
)


def _magnitudes(query: Pixels, rows: Pixels) -> Pixels:
    return np.asarray(np.abs(rows) + (np.abs(query) + _TINY))


def _sum(rows: Pixels) -> Pixels:
    return np.asarray(np.einsum("ij->i", rows))


def _dot(left: Pixels, right: Pixels) -> Pixels:
    return np.asarray(np.einsum("ij,ij->i", left, right))
