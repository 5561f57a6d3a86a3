"""Recognise a breast implant, which devices often leave out of the header."""

import cv2
import numpy as np

from fourview.pixels.levels import measure_levels
from fourview.pixels.shapes import disc, filled, smooth
from fourview.types import Array

# Lengths are in pixels of a halved thumbnail. Brightness runs from 0 at the darkest to 1 in the implant.
_LEVELS = (0.25, 0.5, 0.75)  # one of them parts the implant from the tissue, be that dim or dense
_SMALLEST = 0.04  # of the image
_LEAST_STEP = 0.25  # across the edge
_MOST_TEXTURE = 0.016  # as a share of that step
_FAINTEST_TISSUE = 0.003
_LEAST_COVER = 0.3  # of the outline; the rest is the chest wall
_EDGE_WIDTH = 4
_PAD = 8


def find_implant(thumbnail: Array) -> Array | None:
    """Return a mask of the implant: a smooth, bright dome on the chest wall, under a cover of tissue."""
    image = smooth(thumbnail)[::2, ::2]
    low, high = np.percentile(image[::2, ::2], (5, 98)).tolist()
    if high <= low:
        return None
    image = np.pad((image - low) / (high - low), _PAD)
    for level in _LEVELS:
        bright = cv2.morphologyEx((image > level).view(np.uint8), cv2.MORPH_OPEN, disc(3))
        for outline in cv2.findContours(bright, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
            if cv2.contourArea(outline) < _SMALLEST * thumbnail.size / 4:
                continue
            region = filled(outline, bright.shape)
            if _is_dome(outline, region) and _is_smooth_and_covered(image, outline, region):
                grown = cv2.dilate(region, disc(_EDGE_WIDTH))[_PAD:-_PAD, _PAD:-_PAD]
                return cv2.resize(grown, thumbnail.shape[::-1], interpolation=cv2.INTER_NEAREST).view(bool)
    return None


def _is_dome(outline: Array, region: Array) -> bool:
    """Return whether a region is convex, flat on one side and deepest in its middle, which no muscle is."""
    if cv2.contourArea(outline) < 0.95 * cv2.contourArea(cv2.convexHull(outline)):
        return False
    x, y, width, height = cv2.boundingRect(outline)
    region = region[y : y + height, x : x + width]
    depths, heights = region.sum(axis=1), region.sum(axis=0)
    ends = max(depths[height // 20], depths[-1 - height // 20])
    base = max(heights[:4].max(), heights[-4:].max())
    return bool(ends < 0.75 * depths.max() and base > 0.6 * height)


def _is_smooth_and_covered(image: Array, outline: Array, region: Array) -> bool:
    """Return whether a region has no texture, a sharp edge, and tissue beyond that edge."""
    interior = cv2.erode(region, disc(_EDGE_WIDTH))
    texture = cv2.mean(cv2.absdiff(image, cv2.blur(image, (5, 5))), interior)[0]
    x, y = outline[:, 0].T
    steps = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, disc(3))[y, x]
    if texture > _MOST_TEXTURE * np.median(steps):  # most images end here, before the costlier tests
        return False
    air, _, _ = measure_levels(image[_PAD:-_PAD, _PAD:-_PAD])
    near, far = (cv2.erode(image, disc(radius))[y, x] - air for radius in (_EDGE_WIDTH, 7))
    covered = far > _FAINTEST_TISSUE
    if covered.mean() < _LEAST_COVER:
        return False
    steps, near, far = steps[covered], near[covered], far[covered]
    tissue = np.percentile(image[cv2.dilate(region, disc(_EDGE_WIDTH)) == 0], 95) - air
    return bool(
        np.percentile(steps, 20) > _LEAST_STEP
        and texture <= _MOST_TEXTURE * np.median(steps)
        and np.median(far / near) > 0.6  # a dense breast goes on fading beyond its edge
        and np.median(far) > 0.12 * tissue  # a label has only haze there
    )
