"""A study's images with their heat maps, hung for reading."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from pydantic import TypeAdapter

from fourview.models.heatmaps import HeatMap, overlay
from fourview.pixels.loader import Loader
from fourview.pixels.preprocess import load_picture
from fourview.result import Result
from fourview.types import Array, Side, View

HANGING = ((View.RCC, View.LCC), (View.RMLO, View.LMLO))  # right breast on the left; chest walls meet
PICTURE_SIZE = 1024
HEAT_MAPS = TypeAdapter(list[HeatMap])

_CELL = (620, 760)  # width, height
_LINE = 30


def hung(heat_map: HeatMap, folder: Path, loader: Loader) -> tuple[Array, Array]:
    """Return the whole image and its heat, turned as they are read."""
    grey = loader.submit(load_picture, folder / heat_map.file, PICTURE_SIZE).result()
    return heat_map.hang(grey), heat_map.hang(heat_map.on_image(grey.shape))


def contact_sheet(result: Result, heat_maps: Sequence[HeatMap], folder: Path, loader: Loader) -> Array:
    """Return each view's hottest image, above the scores and notices, as RGB."""
    hottest = {m.view: m for m in sorted(heat_maps, key=lambda m: np.max(m.heat, initial=0))}
    lines = [_score_line(result, side) for side in reversed(Side)] + list(result.notices)
    width, height = _CELL
    sheet = np.zeros((2 * height + _LINE * (len(lines) + 1), 2 * width, 3), np.uint8)
    for row, views in enumerate(HANGING):
        for column, view in enumerate(views):
            if view in hottest:
                picture = overlay(*hung(hottest[view], folder, loader))
                scale = min(height / picture.shape[0], width / picture.shape[1])
                picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
                left = width if column else width - picture.shape[1]
                sheet[row * height :, left:][: picture.shape[0], : picture.shape[1]] = picture
            _write(sheet, view, 2 * width - 90 if column else 10, row * height + _LINE)
    for number, line in enumerate(lines, 1):
        _write(sheet, line, 10, 2 * height + number * _LINE)
    return sheet


def _score_line(result: Result, side: Side) -> str:
    breast = result.breasts[side]
    name = f"{side.word.capitalize()} breast"
    if breast.score is None:
        return f"{name}: no score, {breast.reason}"
    flag = ", FLAGGED" if breast.flagged else ""
    return f"{name}: {breast.score:.3f}{flag} ({breast.model} version {breast.model_version})"


def _write(sheet: Array, text: str, x: int, y: int) -> None:
    cv2.putText(sheet, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 1, cv2.LINE_AA)
