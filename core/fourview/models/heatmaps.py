"""Show a model's heat map over an image."""

import cv2
import numpy as np

from fourview.pixels.orientation import Placement
from fourview.types import Array, Frozen, Side, View

_OPACITY = 0.55  # at the peak


def colours(heat: Array) -> Array:
    """Return heat from 0 to 1 as RGBA: clear where it is cold, red to yellow where it is hot."""
    heat = np.clip(heat, 0, 1)
    layers = [np.ones_like(heat), heat**2, np.zeros_like(heat), _OPACITY * heat]
    return np.asarray(np.dstack(layers) * 255, np.uint8)


def overlay(grey: Array, heat: Array) -> Array:
    """Return the grey image with the heat's colours over it, as 8-bit RGB."""
    layer = colours(heat)
    opacity = layer[..., 3:] / 255
    blended: Array = (grey[..., None] * (1 - opacity) + layer[..., :3] * opacity).astype(np.uint8)
    return blended


class HeatMap(Frozen):
    """The heat on one image, with what it takes to put it back on the stored pixels."""

    view: View
    file: str
    placement: Placement
    heat: tuple[tuple[float, ...], ...]  # 0 to 1, as the model saw the view; empty if the model gives none

    def on_image(self, shape: tuple[int, ...]) -> Array:
        """Return the heat over the whole stored image, scaled to `shape`."""
        whole, place = np.zeros(shape[:2], np.float32), self.placement
        if not self.heat:
            return whole
        rows, columns = np.divide(shape[:2], place.shape)
        x, y, width, height = (
            (np.array(place.box) * [columns, rows, columns, rows]).round().astype(int).tolist()
        )
        heat = upsample(place.to_stored(np.array(self.heat)), (height, width))
        region = whole[y : y + height, x : x + width]
        region[:] = heat[: region.shape[0], : region.shape[1]]
        return whole

    def hang(self, picture: Array) -> Array:
        """Turn a stored image as it is read: a right breast points left, a left breast points right."""
        upright = self.placement.from_stored(picture)
        return np.ascontiguousarray(upright[:, ::-1] if self.view.side is Side.R else upright)


def upsample(heat: Array, shape: tuple[int, ...]) -> Array:
    """Return a coarse heat map, enlarged smoothly to `shape`."""
    return np.clip(cv2.resize(heat.astype(np.float32), shape[1::-1], interpolation=cv2.INTER_CUBIC), 0, None)
