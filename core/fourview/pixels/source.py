"""One interface to the pixels of DICOM files and of research pictures."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import PIL.Image

from fourview.dicom.file import is_dicom, read_file
from fourview.dicom.limits import MAX_PIXELS, require_within
from fourview.errors import UnusableImageError
from fourview.pixels import jpeg
from fourview.pixels.decode import decode, read_shape
from fourview.pixels.display import NO_VOI, Padding, read_display
from fourview.pixels.orientation import Orientation, read_orientation
from fourview.pixels.pyramid import halve
from fourview.types import Array

_SAMPLED_ROWS = 256
_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class Source:
    """An image whose pixels are decoded on request."""

    shape: tuple[int, int]
    brightness: Callable[[int], Array]  # float32, tissue bright, halved that many times
    voi: str = NO_VOI
    orientation: Orientation = field(default_factory=Orientation)
    padding: Padding | None = None
    stored: Callable[[int], Array] | None = None  # the values behind that brightness, at least as fine
    white: float = 1  # the highest brightness that the file could hold


def open_source(path: Path) -> Source:
    """Return the image in a DICOM, PNG, JPEG, PGM or TIFF file."""
    return _open_dicom(path) if is_dicom(path) else _open_picture(path)


def _open_dicom(path: Path) -> Source:
    file = read_file(path)
    shape, display = read_shape(file.header), read_display(file.header)
    padding = display.padding
    decoded = lru_cache(1)(partial(decode, file))

    def stored(level: int) -> Array:
        # Padding must have its brightness before pixels are averaged.
        return decoded(0 if padding and (padding.is_bright or display.voi == NO_VOI) else level)

    def brightness(level: int) -> Array:
        if padding and display.voi == NO_VOI:
            return _show_without_window(stored(level), display.table, padding, level)
        shown = _look_up(display.table, stored(level))
        return halve(shown, level) if padding and padding.is_bright else shown

    return Source(shape, brightness, display.voi, read_orientation(file.header), padding, stored)


def _show_without_window(stored: Array, table: Array, padding: Padding, level: int) -> Array:
    """Return the brightness, with the padding as dark as the darkest of the picture, and no darker.

    The picture may use few of the possible values, and would be a white shape beside true black.
    """
    step = max(len(stored) // _SAMPLED_ROWS, 1)
    sample = stored[::step, ::step]
    picture = table[sample[(sample < padding.lowest) | (sample > padding.highest)]]
    if not picture.size:
        return _look_up(table, halve(stored, level))
    low, high = np.percentile(picture, (0.1, 99.9))
    black = max(picture.min(), low - 0.05 * (high - low))  # a few stray pixels do not count
    if not padding.is_bright and black - table[padding.lowest] < 0.01 * (high - low):  # it is so already
        return _look_up(table, halve(stored, level))
    return halve(_look_up(np.maximum(table, np.float32(black)), stored), level)


def _look_up(table: Array, stored: Array) -> Array:
    """Return `table[stored]`, a few rows at a time, so that the widened indices stay in the cache."""
    shown = np.empty(stored.shape, table.dtype)
    for row in range(0, len(stored), _ROWS_AT_ONCE):
        rows = slice(row, row + _ROWS_AT_ONCE)
        table.take(stored[rows], out=shown[rows], mode="wrap")
    return shown


def _open_picture(path: Path) -> Source:
    try:
        with PIL.Image.open(path, formats=("PNG", "JPEG", "PPM", "TIFF")) as picture:
            require_within(picture.width * picture.height, MAX_PIXELS, "pixels")
            if getattr(picture, "n_frames", 1) > 1:
                raise UnusableImageError("kind", "multi-frame image")
            if picture.format == "JPEG" and picture.mode == "L":
                pixels = jpeg.Frame.parse(path.read_bytes()).decode()
            else:
                pixels = np.asarray(picture if picture.mode[0] in "IF" else picture.convert("L"))
    except PIL.Image.DecompressionBombError:
        raise UnusableImageError("limit", f"over the limit of {MAX_PIXELS:,} pixels") from None
    except PIL.UnidentifiedImageError:
        raise UnusableImageError("unreadable", "not a DICOM, PNG, JPEG, PGM or TIFF file") from None
    shape = len(pixels), pixels.shape[1]
    white = 1 if pixels.dtype.kind == "f" else 255 if pixels.dtype == np.uint8 else 65535
    return Source(shape, lambda level: halve(pixels.astype(np.float32), level), white=white)
