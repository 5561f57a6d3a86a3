"""Compute the paper's five distances, from one vector to each row of a matrix."""

from collections.abc import Callable

import numpy as np

from fourview.types import Array

_TINY = np.float32(1e-30)


def euclidean(query: Array, rows: Array) -> Array:
    return np.asarray(np.sqrt(_dot(difference := rows - query, difference)))


def manhattan(query: Array, rows: Array) -> Array:
    return _sum(np.abs(rows - query))


def canberra(query: Array, rows: Array) -> Array:
    return _sum(np.abs(rows - query) / _magnitudes(query, rows))


def chi_squared(query: Array, rows: Array) -> Array:
    """Return the chi-squared distance, divided by magnitudes since a skewness may be negative."""
    return _dot(difference := rows - query, difference / _magnitudes(query, rows))


def pearson(query: Array, rows: Array) -> Array:
    """Return one minus the correlation."""
    query, rows = query - query.mean(), rows - _sum(rows)[:, None] / len(query)
    return np.asarray(
        1 - np.einsum("ij,j->i", rows, query) / (np.sqrt(_dot(rows, rows) * (query @ query)) + _TINY)
    )


DISTANCES: tuple[Callable[[Array, Array], Array], ...] = (
    euclidean,
    manhattan,
    canberra,
    chi_squared,
    pearson,
)


def _magnitudes(query: Array, rows: Array) -> Array:
    return np.asarray(np.abs(rows) + (np.abs(query) + _TINY))


def _sum(rows: Array) -> Array:
    return np.asarray(np.einsum("ij->i", rows))


def _dot(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", left, right))
