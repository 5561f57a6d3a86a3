"""JPEG through libjpeg-turbo and JPEG-LS through CharLS."""

import struct
from dataclasses import dataclass
from typing import Self

import imagecodecs

from fourview.errors import UnusableImageError
from fourview.types import Array

_JPEG_LS = 0xF7
_START_OF_FRAME = {0xC0, 0xC1, 0xC2, 0xC3, _JPEG_LS}
_END_OF_IMAGE = b"\xff\xd9"


@dataclass(frozen=True)
class Frame:
    """A JPEG or JPEG-LS code stream, and what its frame header says."""

    stream: bytes
    marker: int
    precision: int
    shape: tuple[int, ...]

    @classmethod
    def parse(cls, stream: bytes) -> Self:
        """Read the frame header, so that the size is known before anything is allocated."""
        at = 2
        while stream[at : at + 1] == b"\xff":
            marker, length = struct.unpack_from(">xBH", stream, at)
            if marker in _START_OF_FRAME:
                precision, rows, columns, samples = struct.unpack_from(">BHHB", stream, at + 4)
                shape = (rows, columns) if samples == 1 else (rows, columns, samples)
                return cls(stream, marker, precision, shape)
            at += 1 if marker == 0xFF else 2 + length
        raise UnusableImageError("unreadable", "the JPEG code stream has no frame header")

    def decode(self) -> Array:
        """Return the samples, unless the code stream is cut short or damaged."""
        cut_short = UnusableImageError("unreadable", "the JPEG code stream is cut short")
        if _END_OF_IMAGE not in self.stream.rstrip(b"\0")[-16:]:
            raise cut_short
        if self.marker == _JPEG_LS:
            return imagecodecs.jpegls_decode(self.stream)
        pixels = imagecodecs.jpeg8_decode(self.stream)
        # Where the data runs out, libjpeg fills in mid-grey and raises nothing.
        if (pixels[-1] == 2 ** (self.precision - 1)).all():
            raise cut_short
        if pixels.max() >= 2**self.precision:
            raise UnusableImageError("unreadable", "the JPEG code stream is damaged")
        return pixels
