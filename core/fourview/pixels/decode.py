"""A DICOM file's stored values, by the fastest correct decoder for its transfer syntax."""

import io

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames

from fourview.dicom.file import DicomFile
from fourview.errors import UnusableImageError, unreadable
from fourview.pixels import jpeg, jpeg2000
from fourview.pixels.pyramid import halve
from fourview.types import Array

SIGNED_OFFSET = 2**15  # added to signed values, so that every value can index a table
NATIVE_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
)
LOSSY_SYNTAXES = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
)
_JPEG2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_JPEG = (uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
SYNTAXES = (*NATIVE_SYNTAXES, uid.RLELossless, *_JPEG, *_JPEG_LS, *_JPEG2000)


def read_shape(header: Dataset) -> tuple[int, int]:
    """Return the rows and columns."""
    rows, columns = header.get("Rows"), header.get("Columns")
    if not (isinstance(rows, int) and isinstance(columns, int)):
        raise UnusableImageError("unreadable", "the header does not give the Rows and Columns")
    return rows, columns


def decode(file: DicomFile, level: int = 0) -> Array:
    """Return the stored values, made unsigned and halved `level` times."""
    header = file.header
    if file.syntax not in SYNTAXES:
        raise UnusableImageError("unreadable", f"no decoder for the transfer syntax {file.syntax.name}")
    if header.get("BitsAllocated") not in (8, 16):
        raise UnusableImageError("unreadable", "Bits Allocated is neither 8 nor 16")
    shape, data = read_shape(header), file.pixel_bytes()
    signed = header.get("PixelRepresentation") == 1
    bits = header.get("BitsStored") or header.BitsAllocated

    if file.syntax in NATIVE_SYNTAXES:
        pixels = _samples(data, header, big_endian=file.syntax == uid.ExplicitVRBigEndian)
    else:
        with unreadable(f"the pixel data is damaged, or is not in the syntax {file.syntax.name}"):
            stream = next(generate_frames(io.BytesIO(data), number_of_frames=1))
            if file.syntax in _JPEG2000:
                code = jpeg2000.CodeStream.parse(stream)
                _require_shape(code.shape, shape)
                if not (signed or code.signed):
                    return code.decode(level)
                pixels, bits = code.decode(0), code.precision
            elif file.syntax == uid.RLELossless:
                pixels = _decode_rle(stream, header)
            else:
                frame = jpeg.Frame.parse(stream)
                _require_shape(frame.shape, shape)
                pixels = frame.decode()
        if not signed and pixels.dtype.kind == "u":
            return halve(pixels, level)
    return halve(_stored_bits(pixels, bits, signed), level)


def _samples(data: bytes | bytearray | memoryview, header: Dataset, big_endian: bool = False) -> Array:
    """Return uncompressed samples as rows, with the stored bits at the low end."""
    dtype = np.dtype(f"u{header.BitsAllocated // 8}")
    count = header.Rows * header.Columns
    if not 0 <= len(data) - count * dtype.itemsize < count * dtype.itemsize // 100 + 2:
        needed = count * dtype.itemsize
        raise UnusableImageError("unreadable", f"the pixel data has {len(data):,} bytes, not {needed:,}")
    pixels = np.frombuffer(data, dtype, count).reshape(header.Rows, header.Columns)
    pixels = pixels.byteswap() if big_endian else pixels
    shift = (header.get("HighBit") or 0) + 1 - (header.get("BitsStored") or header.BitsAllocated)
    return pixels >> shift if shift > 0 else pixels


def _stored_bits(pixels: Array, bits: int, signed: bool) -> Array:
    """Return the stored bits without what lies above them, such as an overlay. Offset signed values."""
    mask: int = 2**bits - 1
    if signed:
        sign = mask // 2 + 1
        return ((pixels.astype(np.uint16) & mask) ^ sign) + np.uint16(SIGNED_OFFSET - sign)
    if pixels.dtype.kind == "i" or pixels.max() > mask:
        return pixels.astype(np.uint16) & mask
    return pixels


def _decode_rle(stream: bytes, header: Dataset) -> Array:
    return _samples(imagecodecs.dicomrle_decode(stream, f"<u{header.BitsAllocated // 8}"), header)


def _require_shape(found: tuple[int, ...], expected: tuple[int, int]) -> None:
    if found != expected:
        raise UnusableImageError("unreadable", f"the code stream's size is {found}, the header's {expected}")
