"""Tell from a breast's outline where its chest wall is."""

from dataclasses import dataclass

import numpy as np

from fourview.types import Array

_CLEAR_TAPER = 0.75  # the outline's height at the nipple's end, as a share of that at the chest wall
_EDGE = 10  # how near to an end of the outline its length is measured


@dataclass(frozen=True)
class Facing:
    """Which way the nipple points."""

    left: bool
    is_clear: bool  # else the breast overflows the image, or its outline is as tall at both ends
    sidewaysness: float  # the length of the outline's top or bottom edge over that of its sides

    def mirror(self, image: Array) -> Array:
        """Return the image with its chest wall on the left, or bring such an image back."""
        return image[:, ::-1] if self.left else image


def find_facing(core: Array, relative: Array) -> Facing:
    """Return the facing of the breast that `core` masks. `relative` is the brightness, with air at 0."""
    heights, widths = core.sum(axis=0), core.sum(axis=1)
    columns, rows = np.flatnonzero(heights > 1), np.flatnonzero(widths > 1)
    sidewaysness = _longest_edge(widths[rows]) / _longest_edge(heights[columns])
    left, right = _end_sums(heights[columns])  # a breast is tallest at the chest wall
    is_clear = min(left, right) < _CLEAR_TAPER * max(left, right)
    if not is_clear:  # the muscle, or the outer side of the breast, fills the upper corner there
        top = rows[: len(rows) // 4 + 1]
        left, right = _end_sums((core * relative)[top].sum(axis=0)[columns])
    return Facing(right > left, is_clear, sidewaysness)


def _longest_edge(lengths: Array) -> float:
    """Return how long the outline is at the blunter of its two ends."""
    return float(max(lengths[:_EDGE].max(), lengths[-_EDGE:].max()))


def _end_sums(profile: Array) -> tuple[float, float]:
    """Return the sums of a profile's first and last quarters."""
    quarter = max(len(profile) // 4, 1)
    return float(profile[:quarter].sum()), float(profile[-quarter:].sum())
