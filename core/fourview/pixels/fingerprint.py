"""Tell whether two objects show the same exposure, whatever their encoding, mirroring or turn.

A fingerprint is the mean of the stored values on a coarse grid, so no change of the header alters it.
Compression barely moves those means. A retake moves them far, since no breast is positioned twice alike.
"""

import base64
import math
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from fourview.errors import unreadable
from fourview.pixels.source import open_source
from fourview.types import Array

_GRID = 32
# For each cell, as a share of the range of values. Copies of real images differ by up to 0.025, and a
# shift by a 200th of the height gives 0.09 or more.
_TOLERANCE = 0.04
_ENOUGH_PIXELS = 1000  # on the longer side


def fingerprint(picture: Array) -> str:
    """Return the fingerprint of a whole picture, which may have been scaled down."""
    step = max(max(picture.shape) // _ENOUGH_PIXELS, 1)
    samples = picture[step // 2 :: step, step // 2 :: step].astype(np.float32)
    cells = cv2.resize(samples, (_GRID, _GRID), interpolation=cv2.INTER_AREA)
    grey = cv2.normalize(cells, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return base64.b64encode(grey.tobytes()).decode()


def read_fingerprint(path: Path) -> str:
    """Return the fingerprint of an image that is not preprocessed, such as a spot view."""
    with unreadable("cannot decode the pixels"):
        source = open_source(path)
        halvings = max(math.floor(math.log2(max(source.shape) / _ENOUGH_PIXELS)), 0)
        return fingerprint((source.stored or source.brightness)(halvings))


def is_same_picture(first: str, second: str) -> bool:
    """Return whether some turn, mirroring or negative of one picture matches the other in every cell."""
    return _difference(first, second) <= _TOLERANCE


def _difference(first: str, second: str) -> float:
    """Return the largest difference in a cell, at the turn that fits best."""
    return float(np.abs(_turns(first) - _turns(second)[0]).max(axis=1).min())


@lru_cache(maxsize=256)
def _turns(encoded: str) -> Array:
    """Return the cells from 0 to 1, in a row for each way to turn, mirror and invert them."""
    cells = np.frombuffer(base64.b64decode(encoded), np.uint8).reshape(_GRID, _GRID) / np.float32(255)
    forms = cells, cells.T, 1 - cells, 1 - cells.T
    return np.array([np.rot90(form, quarters).ravel() for form in forms for quarters in range(4)])
