"""JPEG 2000 and HTJ2K, decoded no finer than is needed."""

import io
import struct
from dataclasses import dataclass
from typing import Self

import imagecodecs
import numpy as np
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

from fourview.errors import UnusableImageError
from fourview.pixels.pyramid import halve, match_wavelet
from fourview.types import Array

_START = b"\xff\x4f\xff\x51"  # SOC, SIZ
_CODING_STYLE, _TILE_PART = 0xFF52, 0xFF90


@dataclass(frozen=True)
class CodeStream:
    """A JPEG 2000 code stream, and what its main header says."""

    stream: bytes
    shape: tuple[int, ...]
    precision: int
    signed: bool
    levels: int  # that a decoder can leave out
    reversible: bool

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Read the main header (ISO 15444-1, annex A), and check that no tile is cut short."""
        if _START not in data:
            raise UnusableImageError("unreadable", "the pixel data is not a JPEG 2000 code stream")
        stream = data[data.index(_START) :]  # some writers leave a JP2 wrapper on
        right, bottom, left, top, samples, depth = struct.unpack_from(">4I16xHB", stream, 8)
        levels, reversible, at = 0, True, 2
        while at + 10 <= len(stream) and stream[at : at + 2] != b"\xff\xd9":
            marker, length = struct.unpack_from(">HH", stream, at)
            if marker == _CODING_STYLE:
                levels, reversible = struct.unpack_from(">B3x?", stream, at + 9)
            if marker == _TILE_PART:
                at += struct.unpack_from(">I", stream, at + 6)[0] or max(stream.rfind(b"\xff\xd9") - at, 12)
            else:
                at += 2 + length
        if stream[at : at + 2] != b"\xff\xd9":
            raise UnusableImageError("unreadable", "the JPEG 2000 code stream is cut short")
        if stream.find(bytes(4096), 0, at) >= 0:  # arithmetic coding makes no such run
            raise UnusableImageError(
                "unreadable", "the JPEG 2000 code stream has been overwritten with zeros"
            )
        shape = (bottom - top, right - left) + ((samples,) if samples > 1 else ())
        levels = 0 if left or top else levels
        precision, signed = (depth & 0x7F) + 1, depth > 0x7F
        return cls(stream, shape, precision, signed, levels, reversible)

    def decode(self, level: int) -> Array:
        """Return the samples halved `level` times, leaving out the wavelet levels that are too fine."""
        skipped = min(level, self.levels)
        # Pillow rounds a reduced size where OpenJPEG rounds up, and fails where the two differ.
        while any(0 < size % 2**skipped < 2 ** (skipped - 1) for size in self.shape):
            skipped -= 1
        if not skipped:
            return halve(imagecodecs.jpeg2k_decode(self.stream), level)
        return halve(match_wavelet(self._low_band(skipped), skipped, self.reversible), level - skipped)

    def _low_band(self, level: int) -> Array:
        """Return the image as it is `level` wavelet levels short of its full size."""
        image = Jpeg2KImageFile(io.BytesIO(self.stream))
        image.reduce = level
        image.load()
        pixels = np.asarray(image)
        stored: Array = pixels >> (8 * pixels.itemsize - self.precision)  # Pillow scales values up
        return stored
