"""Find the one mammogram that a sheet's row names, among a data set's files."""

import filecmp
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image

from fourview.data.studies import walk
from fourview.dicom.zips import open_file
from fourview.errors import UnusableImageError, unreadable
from fourview.pixels.source import open_source

MASK_REASON = "a two-valued picture, such as a lesion mask, is no mammogram"
_DICOM_SUFFIXES = {".dcm", ".dicom"}
_JPEG_SUFFIXES = {".jpg", ".jpeg"}
_PICTURE_SUFFIXES = {*_JPEG_SUFFIXES, ".png", ".pgm", ".tif", ".tiff"}
_MASK_BITS = 0.25  # for each pixel; a compressed mask needs fewer, and nearly every mammogram more
_HEADER_BYTES = 1024
_SAMPLE_BYTES = 2**14  # more than a row of any mammogram
_JPEG_NOISE = 24  # grey levels by which JPEG may miss a mask's black and white
_JPEG_EDGES = 0.01  # the share of a mask's pixels that JPEG may miss by more


@dataclass(frozen=True)
class Dropped:
    """This records a row or file that is left out of the manifest, and why."""

    reason: str
    where: str


class ImageFiles:
    """This holds the image files under a folder, by the name that `name_of` gives each, in any case."""

    def __init__(self, root: Path, name_of: Callable[[Path], str] = lambda path: path.stem) -> None:
        self._paths: dict[str, list[Path]] = defaultdict(list)
        suffixes = _DICOM_SUFFIXES | _PICTURE_SUFFIXES
        for path in walk([root], lambda _: None):
            if path.suffix.lower() in suffixes and (name := name_of(path)):
                self._paths[name.lower()].append(path)

    def named(self, name: str) -> list[Path]:
        """Return every file of that name, masks included."""
        return self._paths.get(name.lower(), [])

    def mammogram(self, name: str, where: str) -> Path | Dropped:
        """Return the only mammogram of that name, or why there is none. Identical copies count as one."""
        if not (paths := self.named(name)):
            return Dropped("the image file is missing", where)
        if not (mammograms := [path for path in paths if not is_mask(path)]):
            return Dropped(MASK_REASON, str(paths[0]))
        first, *others = mammograms
        for other in others:
            if not filecmp.cmp(first, other, shallow=False):
                return Dropped("different files claim the same view; keep one", f"{first} and {other}")
        return first


def is_mask(path: Path) -> bool:
    """Return whether the picture has only two values. Preprocessing names the fault of an unreadable one."""
    try:
        with unreadable("cannot decode the pixels"):
            if not _may_be_mask(path):
                return False
            pixels = open_source(path).brightness(0)
    except UnusableImageError:
        return False
    if path.suffix.lower() in _JPEG_SUFFIXES:
        return bool(np.mean((pixels > _JPEG_NOISE) & (pixels < 255 - _JPEG_NOISE)) < _JPEG_EDGES)
    return bool(((pixels == pixels.min()) | (pixels == pixels.max())).all())


def _may_be_mask(path: Path) -> bool:
    """Return whether the file holds so little that it is worth decoding, which most mammograms are spared.

    A compressed mask is very small for its size in pixels. An uncompressed one has hardly any different
    bytes in the middle of its file, where a mammogram has tissue.
    """
    file, size = open_file(path)
    with file:
        file.seek(size // 2)
        middle = np.frombuffer(file.read(_SAMPLE_BYTES), np.uint8)
    if path.suffix.lower() in _PICTURE_SUFFIXES:
        with PIL.Image.open(path, formats=("PNG", "JPEG", "PPM", "TIFF")) as picture:
            if 8 * (size - _HEADER_BYTES) < _MASK_BITS * picture.width * picture.height:
                return True
    return bool(np.count_nonzero(np.bincount(middle)) <= 4)  # two values of 16 bits
