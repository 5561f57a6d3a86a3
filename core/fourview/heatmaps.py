"""Show a model's heat map over an image."""

import cv2
import numpy as np

from fourview.pixels.pyramid import Pixels

_OPACITY = 0.55  # at the peak


def colours(heat: Pixels, shape: tuple[int, ...]) -> Pixels:
    """Heat from 0 to 1 as RGBA of that shape: clear where it is cold, red to yellow where it is hot."""
    heat = np.clip(
        cv2.resize(heat.astype(np.float32), (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC), 0, 1
    )
    return np.dstack([np.ones_like(heat), heat**2, np.zeros_like(heat), _OPACITY * heat]) * 255


def overlay(grey: Pixels, heat: Pixels) -> Pixels:
    """8-bit RGB."""
    layer = colours(heat, grey.shape)
    opacity = layer[..., 3:] / 255
    blended: Pixels = (grey[..., None] * (1 - opacity) + layer[..., :3] * opacity).astype(np.uint8)
    return blended
