"""Find the labels and lettering that lie so near to a breast that its mask takes them in."""

from collections.abc import Iterator

import cv2
import numpy as np

from fourview.pixels.shapes import filled, grow, largest_outline, largest_region
from fourview.types import Array

# Brightness runs from 0 in air to 1 in the brightest tissue.
_VALLEYS = ((0.16, 4), (0.3, 10))  # a label is parted from the breast by a gap this dark and this wide
_FAINTEST_LABEL = 0.3
_BRIGHT_LETTER = 0.45
_LETTER_SPACING = 4
_AIR = 0.08
_NIPPLE_REACH = 40  # above and below the breast's tip
_MOST_RAGGED = 1.25  # an outline's length over that of its convex hull
_HALO = 3


def find_lettering(relative: Array, core: Array, mask: Array) -> Array:
    """Return where `mask` touches lettering. `relative` is the brightness; the chest wall is on the left."""
    lettering = np.zeros(relative.shape, bool)
    suspects = (relative > _FAINTEST_LABEL) & (mask > 0.05)
    for level, gap in _VALLEYS:
        for island in _islands_in_air(relative, relative > level, core, suspects, gap):
            lettering |= grow(island, _HALO)
    if lettering.any():  # a line of text may run on into the skin
        lead = relative > _BRIGHT_LETTER
        _, letters = cv2.connectedComponents((lead & ~largest_region(lead).view(bool)).view(np.uint8))
        beside = letters[grow(lettering, _LETTER_SPACING)]
        lettering |= grow(np.isin(letters, beside[beside > 0]), _HALO)
    return lettering


def _islands_in_air(
    relative: Array, bright: Array, core: Array, suspects: Array, gap: int
) -> Iterator[Array]:
    """Yield the bright regions that stand in the air, away from the breast, its chest wall and its nipple."""
    outline = largest_outline(bright & (core > 0))
    # Where dark fat breaks the outline up, an island may well be tissue.
    if outline is None or cv2.arcLength(outline, True) > _MOST_RAGGED * cv2.arcLength(
        cv2.convexHull(outline), True
    ):
        return
    body = filled(outline, bright.shape).view(bool)
    wall, top, depth, length = cv2.boundingRect(outline)
    nearest = wall + round(0.4 * depth)
    suspects = suspects & ~body
    if not suspects[:, nearest:].any():
        return
    tip = body[:, wall + depth - 1].argmax()
    sagged = tip + 2.5 * (
        tip - top - length / 2
    )  # the lower the tip hangs, the further under it is the nipple
    _, islands, boxes, _ = cv2.connectedComponentsWithStats(bright.view(np.uint8))
    for number in np.unique(islands[suspects]):
        x, y, width, height, _ = boxes[number]
        may_be_axilla = x < nearest or x + width < wall + 0.7 * depth
        may_be_nipple = y - _NIPPLE_REACH < max(tip, sagged) and min(tip, sagged) < y + height + _NIPPLE_REACH
        if may_be_axilla or may_be_nipple:
            continue
        island = islands == number
        surroundings = grow(island, gap)
        if not (surroundings & body).any() and np.median(relative[surroundings & ~bright]) < _AIR:
            yield island
