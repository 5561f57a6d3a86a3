"""Filters and measures on a thumbnail, the small copy of an image in which the breast is looked for."""

import functools

import cv2
import numpy as np

from fourview.types import Array

THUMBNAIL_SIZE = 320  # the long side; lengths that are measured on a thumbnail are in its pixels


def smooth(image: Array) -> Array:
    """Return the image without its pixel noise."""
    return cv2.GaussianBlur(image, (5, 5), 0)


def is_flat(image: Array, span: float) -> Array:
    """Return where a smoothed image has no texture and no slope, as in air."""
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, disc(3)) < 0.015 * span


def without_margins(image: Array) -> Array:
    """Return the image less its outer 4%, where films have borders."""
    rows, columns = (size // 25 for size in image.shape)
    return image[rows : image.shape[0] - rows, columns : image.shape[1] - columns]


def largest_outline(binary: Array) -> Array | None:
    """Return the contour of the largest connected region, if there is any."""
    contours, _ = cv2.findContours(binary.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return max(contours, key=cv2.contourArea, default=None)


def filled(outline: Array | None, shape: tuple[int, ...]) -> Array:
    """Return a mask that is 1 inside the contour."""
    region = np.zeros(shape, np.uint8)
    return region if outline is None else cv2.drawContours(region, [outline], -1, (1,), cv2.FILLED)


def largest_region(binary: Array) -> Array:
    """Return a mask of the largest connected region, with its holes filled."""
    return filled(largest_outline(binary), binary.shape)


def grow(mask: Array, radius: int) -> Array:
    """Return where a binary mask is at most `radius` pixels away."""
    return cv2.dilate(mask.view(np.uint8), disc(radius)).view(bool)


@functools.cache
def disc(radius: int) -> Array:
    """Return a round structuring element."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
