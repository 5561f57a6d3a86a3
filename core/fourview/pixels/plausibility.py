"""Refuse pictures that would otherwise get a plausible score, though no breast can be read in them."""

import numpy as np

from fourview.errors import UnusableImageError
from fourview.pixels.crop import inner, is_flat, smooth
from fourview.types import Array


def check_plausible(thumbnail: Array) -> None:
    if fault := _fault(thumbnail):
        raise UnusableImageError("pixels", fault)


def _fault(thumbnail: Array) -> str | None:
    image = smooth(thumbnail)
    low, high = np.percentile(inner(image), (0.5, 99.5))
    if high - low <= 1e-5 * abs(high):
        return "the image is blank"
    if high - low < 12 * np.median(np.abs(thumbnail - image)):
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
    """A step across the whole width, air included, as where a decoder lost its place."""
    middle = image[len(image) // 8 : -len(image) // 8]
    return bool((np.percentile(np.abs(middle[4:] - middle[:-4]), 10, axis=1) > 0.05).any())


def _ends_early(image: Array) -> bool:
    """Constant rows that cut through tissue at the bottom alone. Collimation leaves them at both ends."""
    rows = np.flatnonzero(np.ptp(image, axis=1) > 1e-4)
    if len(rows) < 8:
        return False
    above, below = rows[0] / len(image), 1 - (rows[-1] + 1) / len(image)
    widths = (image > 0.15).sum(axis=1)
    cut = widths[rows[-1] - 4] / widths.max()
    return bool(below > 2 * above and ((below > 0.25 and cut > 0.4) or (below > 0.05 and cut > 0.75)))
