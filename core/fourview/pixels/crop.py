"""Find the breast in a thumbnail.

Masks are soft and box edges fractional, so that a slight change in the pixels (another bit depth,
another codec) moves the box only slightly.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from fourview.errors import UnusableImageError
from fourview.types import Array

THUMBNAIL_SIZE = 320  # the long side; the lengths below are in its pixels

_BORDER_HEIGHT, _BORDER_WIDTH = 25, 13  # anything thinner is a film border, a scratch or lettering
_REGROWTH = 6  # gives back the nipple and the tapering ends
_MARGIN = 4
_RAMP = 3.0  # the mask rises from 0 to 1 as the level above the background grows by this factor
_THINNEST = 0.025  # tissue, above the background, as a share of the brightest
_LEAST_AIR = 0.01  # of the image
_SMALLEST_BREAST = 0.01  # of the image


@dataclass(frozen=True)
class Breast:
    box: tuple[float, float, float, float]  # left, top, right, bottom
    mask: Array  # 1 on the breast, 0 on what is to be blanked
    background: float
    faces_left: bool


def find_breast(thumbnail: Array) -> Breast:
    """Threshold just above the background, part the breast from borders and labels, and keep it."""
    image = smooth(thumbnail)
    background, threshold = _levels(image)
    core, tissue = _segment(image, background, threshold)
    mask = cv2.dilate(np.minimum(cv2.dilate(core, _disc(_REGROWTH)), tissue), _disc(_MARGIN))
    mask = np.maximum(mask, _outline(mask >= 1))  # dark fat inside the breast is breast
    (left, right), (top, bottom) = _extent(mask.max(axis=0)), _extent(mask.max(axis=1))
    return Breast((left, top, right, bottom), mask, background, _faces_left(core))


def find_breast_by_otsu(thumbnail: Array) -> Breast:
    """The FV-Net paper's rule: the box of the largest contour above Otsu's threshold."""
    grey = (255 * (smooth(thumbnail) - thumbnail.min()) / np.ptp(thumbnail)).astype(np.uint8)
    _, binary = cv2.threshold(grey, 0, 1, cv2.THRESH_OTSU)
    region = _outline(binary > 0)
    x, y, width, height = cv2.boundingRect(region.astype(np.uint8))
    return _unmasked(thumbnail, (x, y, x + width, y + height))


def whole_image(thumbnail: Array) -> Breast:
    return _unmasked(thumbnail, (0, 0, thumbnail.shape[1], thumbnail.shape[0]))


def is_flat(image: Array, span: float) -> Array:
    """Where a smoothed image has no texture and no slope, as in air."""
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _disc(3)) < 0.015 * span


def _unmasked(thumbnail: Array, box: tuple[float, float, float, float]) -> Breast:
    faces_left = find_breast(thumbnail).faces_left
    return Breast(box, np.ones_like(thumbnail), float(thumbnail.min()), faces_left)


def _levels(image: Array) -> tuple[float, float]:
    """The background's level, and the level at which tissue starts."""
    middle = inner(_unframed(image))
    # Most rows end in background; blacked-out names, which are darker still, span few rows.
    background = float(np.percentile(np.percentile(middle, 2, axis=1), 30))
    span = float(np.percentile(middle, 99)) - background
    if span <= 0:
        raise UnusableImageError("pixels", "no breast found in the image")
    excess = np.maximum(middle - background, 0) / span
    if (is_flat(middle, span) & (np.abs(middle - background) < 0.03 * span)).mean() < _LEAST_AIR:
        darkest = float(image.min())  # the breast overflows the image, and that level is fat
        return darkest, darkest + _THINNEST * span
    haze = np.average(excess, weights=np.maximum(0.1 - excess, 0))  # none on digital images; much on film
    return background, background + span * float(np.clip(5 * haze, _THINNEST, 0.09))


def _segment(image: Array, background: float, threshold: float) -> tuple[Array, Array]:
    """Soft masks of the largest solid region, and of everything above the background."""
    excess = np.maximum((image - background) / (threshold - background), _RAMP**-0.5)
    tissue = np.minimum(0.5 + np.log(excess) / np.float32(np.log(_RAMP)), 1)
    # Closing bridges the strands of tissue where fat is as dark as the background.
    solid = cv2.morphologyEx(tissue, cv2.MORPH_CLOSE, _disc(1))
    for size in ((_BORDER_HEIGHT, 1), (1, _BORDER_WIDTH), (_BORDER_WIDTH, _BORDER_WIDTH)):
        kernel = np.ones(size, np.uint8)
        solid = cv2.morphologyEx(
            solid, cv2.MORPH_OPEN, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)
        )
    if (solid > 0.5).mean() < _SMALLEST_BREAST:
        raise UnusableImageError("pixels", "no breast found in the image")
    # What hangs on the breast by a faint link stays as faint as that link.
    linked = np.mean([_outline(solid > level) for level in np.arange(0.01, 1, 0.125)], axis=0)
    return np.minimum(solid, linked), tissue


def _outline(binary: Array) -> Array:
    """The largest region, with its holes filled."""
    contours, _ = cv2.findContours(binary.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    region = np.zeros(binary.shape, np.float32)
    if contours:
        cv2.drawContours(region, [max(contours, key=cv2.contourArea)], -1, (1,), cv2.FILLED)
    return region


def _extent(profile: Array) -> tuple[float, float]:
    """Where a profile that is 1 in the middle and fades to 0 starts and ends."""
    inside = int(profile.argmax())
    return inside - float(profile[:inside].sum()), inside + float(profile[inside:].sum())


def _faces_left(core: Array) -> bool:
    """The breast is tallest at the chest wall."""
    heights = core.sum(axis=0)
    heights = heights[heights > 1]
    quarter = max(len(heights) // 4, 1)
    return bool(heights[-quarter:].sum() > heights[:quarter].sum())


def smooth(image: Array) -> Array:
    return cv2.GaussianBlur(image, (5, 5), 0)


def _unframed(image: Array) -> Array:
    """Without the constant rows and columns that pad a film, or collimate it."""
    rows, columns = (np.ptp(image, axis=axis) > 0.005 * np.ptp(image) for axis in (1, 0))
    return image[rows][:, columns] if rows.any() and columns.any() else image


def inner(image: Array) -> Array:
    rows, columns = (size // 25 for size in image.shape)
    return image[rows : image.shape[0] - rows, columns : image.shape[1] - columns]


def _disc(radius: int) -> Array:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
