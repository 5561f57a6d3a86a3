"""Refuse pictures that would otherwise get a plausible score, though no breast can be read in them."""

import cv2
import numpy as np

from fourview.errors import UnusableImageError
from fourview.pixels.crop import Breast
from fourview.pixels.display import Padding
from fourview.pixels.shapes import is_flat, smooth, without_margins
from fourview.types import Array


def check_plausible(thumbnail: Array) -> None:
    """Refuse an image that is blank, noise, inverted, saturated or broken off."""
    if fault := _fault(thumbnail):
        raise UnusableImageError("pixels", fault)


def check_polarity(thumbnail: Array, breast: Breast, padding: Padding) -> None:
    """Refuse a negative whose bright background went unseen, because padding is always shown black."""
    if not (breast.facing.is_clear or padding.is_bright):  # too little skin to go by, and no suspicion
        return
    evidence = _evidence_of_positive(breast.facing.mirror(thumbnail), breast.facing.mirror(breast.core))
    if evidence < (0 if padding.is_bright else -0.15):  # devices seldom mean their padding to be bright
        raise UnusableImageError("pixels", "the breast is a negative: the image is inverted")


def _evidence_of_positive(thumbnail: Array, core: Array) -> float:
    """Return about 0.5 for a mammogram with its chest wall on the left, and as much below 0 for its negative.

    A breast is dark where it thins out under the skin, and its strands are brighter than the fat.
    """
    strands = (thumbnail - cv2.blur(thumbnail, (7, 7)))[::2, ::2]
    image, body = thumbnail[::2, ::2], (core[::2, ::2] > 0.5).view(np.uint8)  # halved, to be quick
    # Filled up to the left edge, so that the depth is from the skin and never from the chest wall.
    behind_skin = np.maximum.accumulate(body[:, ::-1], axis=1)[:, ::-1]
    depth = cv2.distanceTransform(behind_skin, cv2.DIST_L1, 3) * body
    reach = body.sum(axis=1).max()  # a small breast thins out over a shorter way
    rim = (depth > 0.04 * reach) & (depth <= 0.04 * reach + max(0.05 * reach, 2))
    middle = cv2.erode(body, np.ones((13, 13), np.uint8), borderValue=(0,)).view(bool)
    if not (rim.any() and middle.any()):
        return 0
    low, high = np.percentile(image[depth > 2][::2], (2, 98))
    dark, usual, bright = np.percentile(strands[middle], (1, 50, 99))
    if high <= low or bright <= dark:
        return 0
    rim_darkness = 0.5 - (np.median(image[rim]) - low) / (high - low)
    return float(rim_darkness + 2 * (bright + dark - 2 * usual) / (bright - dark))


def _fault(thumbnail: Array) -> str | None:
    image = smooth(thumbnail)
    low, high = np.percentile(without_margins(image)[::2, ::2], (0.5, 99.5)).tolist()
    if high - low <= 1e-5 * abs(high):
        return "the image is blank"
    if (np.abs(thumbnail - image) > (high - low) / 12).mean() > 0.5:
        return "the image shows only noise"
    image = (image - low) / (high - low)
    flat = is_flat(image, 1)
    white = (flat & (image > 0.85)).mean()
    if white > 0.03 and white > 2 * (flat.mean() - white):
        return "the background is bright: the image is inverted or padded with white"
    if (image > 0.995).sum() > 0.7 * (image > 0.5).sum():
        return "the breast is saturated: the window does not fit the pixels"
    if _has_seam(image) or _ends_early(image):
        return "the image breaks off along a straight line: its pixel data is damaged"
    return None


def _has_seam(image: Array) -> bool:
    """Return whether a step crosses the whole width, air included, as where a decoder lost its place."""
    middle = image[len(image) // 8 : -len(image) // 8]
    return bool(((np.abs(middle[4:] - middle[:-4]) > 0.05).mean(axis=1) > 0.9).any())


def _ends_early(image: Array) -> bool:
    """Return whether constant rows cut the tissue off at the bottom alone. Collimation cuts both ends."""
    rows = np.flatnonzero(np.ptp(image, axis=1) > 1e-4)
    if len(rows) < 8:
        return False
    above, below = rows[0] / len(image), 1 - (rows[-1] + 1) / len(image)
    widths = (image > 0.15).sum(axis=1)
    cut = widths[rows[-1] - 4] / widths.max()
    return bool(below > 2 * above and ((below > 0.25 and cut > 0.4) or (below > 0.05 and cut > 0.75)))
