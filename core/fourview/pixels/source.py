"""One interface to the pixels of DICOM files and of research pictures."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image

from fourview.dicom.file import is_dicom, read_file
from fourview.dicom.limits import MAX_PIXELS, require_within
from fourview.errors import UnusableImageError
from fourview.pixels import jpeg
from fourview.pixels.decode import decode
from fourview.pixels.display import read_display, read_turn
from fourview.pixels.pyramid import halve
from fourview.types import Array


@dataclass(frozen=True)
class Source:
    shape: tuple[int, int]
    brightness: Callable[[int], Array]  # float32, tissue bright, halved that many times
    voi: str = "none"
    transposed: bool = False
    upside_down: bool = False


def open_source(path: Path) -> Source:
    return _open_dicom(path) if is_dicom(path) else _open_picture(path)


def _open_dicom(path: Path) -> Source:
    file = read_file(path)
    display = read_display(file.header)

    def brightness(level: int) -> Array:
        if display.bright_padding:
            return halve(display.table[decode(file)], level)
        return display.table.take(decode(file, level), mode="wrap")

    return Source((file.header.Rows, file.header.Columns), brightness, display.voi, *read_turn(file.header))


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
    return Source((len(pixels), pixels.shape[1]), lambda level: halve(pixels.astype(np.float32), level))
