"""Measure how bright air and tissue are in a smoothed thumbnail."""

import numpy as np

from fourview.errors import UnusableImageError
from fourview.pixels.shapes import is_flat, without_margins
from fourview.types import Array

_THINNEST = 0.025  # tissue, above the background, as a share of the brightest
_LEAST_AIR = 0.01  # of the image


def measure_levels(image: Array) -> tuple[float, float, float]:
    """Return the background's level, the level at which tissue starts, and the range of the tissue."""
    middle = without_margins(_unframed(image))
    # Most rows end in background; blacked-out names, which are darker still, span few rows.
    background = float(np.percentile(_row_percentiles(middle, 2), 30))
    span = float(np.percentile(middle, 99)) - background
    if span <= 0:
        raise UnusableImageError("pixels", "no breast found in the image")
    excess = np.maximum(middle - background, 0) / span
    if (is_flat(middle, span) & (np.abs(middle - background) < 0.03 * span)).mean() < _LEAST_AIR:
        darkest = float(image.min())  # the breast overflows the image, and that level is fat
        return darkest, darkest + _THINNEST * span, span
    haze = np.average(excess, weights=np.maximum(0.1 - excess, 0))  # none on digital images; much on film
    return background, background + span * float(np.clip(5 * haze, _THINNEST, 0.09)), span


def _row_percentiles(image: Array, percent: float) -> Array:
    """Return `np.percentile(image, percent, axis=1)`, in a third of its time."""
    rank, fraction = divmod((image.shape[1] - 1) * (percent / 100), 1)
    lowest = np.partition(image, int(rank) + 1, axis=1)[:, : int(rank) + 2]
    below, above = lowest[:, :-1].max(axis=1), lowest[:, -1]
    between: Array = below + (above - below).astype(float) * fraction
    return between


def _unframed(image: Array) -> Array:
    """Return the image without the constant rows and columns that pad a film, or collimate it."""
    rows, columns = (np.ptp(image, axis=axis) > 0.005 * np.ptp(image) for axis in (1, 0))
    return image[rows][:, columns] if rows.any() and columns.any() else image
