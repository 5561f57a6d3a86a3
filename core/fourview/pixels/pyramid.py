"""Halve images so that every transfer syntax gives the same result.

A JPEG 2000 decoder can stop at a wavelet level. That keeps every second sample after a low-pass
filter, as a Gaussian pyramid does, so both sample the same places. Their filters differ in
variance, and a small blur makes up the difference.
"""

import cv2
import numpy as np

from fourview.types import Array

_GAUSSIAN_VARIANCE = 1.0
_WAVELET_VARIANCE = {True: -0.5, False: 0.46}  # the reversible 5/3 filter, and the 9/7


def halve(pixels: Array, times: int) -> Array:
    """Return the image at half its size, that many times over."""
    for _ in range(times):
        pixels = cv2.pyrDown(pixels)
    return pixels


def variance(level: int, each: float = _GAUSSIAN_VARIANCE) -> float:
    """Return the blur that `level` halvings leave, in that level's pixels squared."""
    return each * (1 - 4.0**-level) / 3


def match_wavelet(pixels: Array, level: int, reversible: bool) -> Array:
    """Return a wavelet's low band, blurred to look like `halve(image, level)`."""
    tap = variance(level, _GAUSSIAN_VARIANCE - _WAVELET_VARIANCE[reversible]) / 2
    kernel = np.array([tap, 1 - 2 * tap, tap], np.float32)
    return cv2.sepFilter2D(pixels, -1, kernel, kernel)
