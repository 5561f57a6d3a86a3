"""Read a DICOM file within fixed limits: the header first, the pixel bytes only on request."""

import io
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from isal import isal_zlib
from pydicom import Dataset
from pydicom.datadict import dictionary_has_tag, dictionary_VR, keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import ConstrainedList
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from fourview.dicom.limits import MAX_HEADER_BYTES, MAX_PIXEL_BYTES, MAX_SEQUENCE_DEPTH, require_within
from fourview.errors import UnusableImageError, unreadable

PIXEL_DATA = 0x7FE00010
UNDEFINED_LENGTH = 0xFFFFFFFF


@dataclass(frozen=True)
class DicomFile:
    path: Path
    header: Dataset
    syntax: UID
    start: int  # of the data set, in the file
    pixel_offset: int  # of the element after the header, in the inflated data set

    def pixel_bytes(self) -> memoryview:
        """The value of Pixel Data: raw samples, or the encapsulated items."""
        size = self.path.stat().st_size
        require_within(size, MAX_PIXEL_BYTES, "bytes in a 2D image")
        samples = int(self.header.Rows) * int(self.header.Columns)
        with self.path.open("rb") as file:
            file.seek(self.start)
            if self.syntax == DeflatedExplicitVRLittleEndian:
                data = memoryview(_inflate(file, self.pixel_offset + 12 + 2 * samples))
            else:
                data = np.fromfile(file, np.uint8).data  # in huge pages, which `read` does not get
        data = data[self.pixel_offset :]
        implicit, little = self.header.original_encoding
        element = struct.Struct(("<" if little else ">") + ("HHI" if implicit else "HH4xI"))
        if len(data) < element.size:
            raise UnusableImageError("unreadable", "the file ends before its pixel data")
        group, number, length = element.unpack_from(data)
        if (group << 16 | number) != PIXEL_DATA:
            raise UnusableImageError("unreadable", "the file has no pixel data")
        return data[element.size :] if length == UNDEFINED_LENGTH else data[element.size :][:length]


def is_dicom(path: Path) -> bool:
    """True for a file with the DICM mark, or a bare data set that starts in group 2 or 8."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00")


def read_file(path: Path, last_tag: int = PIXEL_DATA - 1) -> DicomFile:
    """Read the header up to `last_tag`. `dcmread` would inflate and allocate without bound."""
    with unreadable("damaged DICOM header"), path.open("rb") as file:
        if not is_dicom(path):
            raise UnusableImageError("not_mammogram", "not a DICOM file")
        stream = _LimitedStream(file)
        read_preamble(cast(BinaryIO, stream), force=True)
        meta = _parse(stream, ExplicitVRLittleEndian, lambda tag: tag >> 16 != 2)
        syntax = UID(text(meta, "TransferSyntaxUID") or ImplicitVRLittleEndian)
        start = origin = stream.tell()
        if syntax == DeflatedExplicitVRLittleEndian:
            stream, origin = _LimitedStream(_InflatedHeader(file)), 0
        header = _parse(stream, syntax, lambda tag: tag > last_tag)
        _check_depth(header, 0)
        return DicomFile(path, header, syntax, start, stream.tell() - origin)


def data_set(**attributes: object) -> Dataset:
    made = Dataset()
    for keyword, value in attributes.items():
        setattr(made, keyword, value)
    return made


def values(dataset: Dataset, keyword: str) -> list[Any]:
    """An attribute's values or items. Empty means absent."""
    tag = keyword_dict[keyword]
    value = dataset[tag].value if tag in dataset else None
    items = value if isinstance(value, ConstrainedList | list) else [value]
    return [item for item in items if item is not None and item != "" and item != b""]


def text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(str(value).strip(" \0") for value in values(dataset, keyword))


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Return an attribute's values up to the first that is no finite number. A comma is a decimal mark."""
    tag = keyword_dict[keyword]
    element = dataset.get_item(tag)
    if isinstance(element, RawDataElement) and (element.VR or dictionary_VR(tag)) in ("DS", "IS"):
        written = (element.value or b"").decode("latin-1")
    else:
        written = text(dataset, keyword)
    found = []
    for word in written.replace(",", ".").split("\\"):
        try:
            number = float(word.strip(" \0"))
        except ValueError:
            break
        if not math.isfinite(number):
            break
        found.append(number)
    return found


def functional_group(header: Dataset, keyword: str) -> Dataset:
    """The item in which a one-frame enhanced image keeps these attributes; else the header."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in values(header, groups)[:1]:
            for item in values(group, keyword):
                return cast(Dataset, item)
    return header


class _LimitedStream:
    """Refuses to read past the header limit, whatever length an element claims."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        require_within(self.tell() + size, MAX_HEADER_BYTES, "bytes of header")
        return self._stream.read(size)


class _InflatedHeader(io.BytesIO):
    """Inflates little more than is read."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file, self._start, self._size = file, file.tell(), 0

    def read(self, size: int | None = 0, /) -> bytes:
        position = self.tell()
        if position + (size or 0) > self._size:
            self._size = 2 * (position + (size or 0)) + 2**14
            self._file.seek(self._start)
            self.seek(0)
            self.write(_inflate(self._file, self._size))
            self.seek(position)
        return super().read(size)


def _inflate(file: BinaryIO, size: int) -> bytes:
    """The first `size` bytes of a deflated data set."""
    inflater = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
    return inflater.decompress(file.read(size + size // 8 + 1024), size)


def _parse(stream: _LimitedStream, syntax: UID, stop_at: Callable[[int], bool]) -> Dataset:
    try:
        return read_dataset(
            cast(BinaryIO, stream),
            is_implicit_VR=syntax == ImplicitVRLittleEndian,  # pydicom corrects a wrong claim
            is_little_endian=syntax != ExplicitVRBigEndian,
            stop_when=lambda tag, _vr, _length: stop_at(tag),
        )
    except (RecursionError, OSError) as error:
        if isinstance(error, RecursionError) or isinstance(
            error.__context__, RecursionError
        ):  # pydicom wraps it
            raise _too_deep() from None
        raise


def _check_depth(dataset: Dataset, depth: int) -> None:
    """Walk the sequences alone, so that a damaged value elsewhere does no harm."""
    if depth > MAX_SEQUENCE_DEPTH:
        raise _too_deep()
    for element in list(dataset.values()):
        vr = element.VR or (dictionary_has_tag(element.tag) and dictionary_VR(element.tag))
        if vr == "SQ":
            for item in dataset[element.tag].value:
                _check_depth(item, depth + 1)


def _too_deep() -> UnusableImageError:
    return UnusableImageError("limit", f"over the limit of {MAX_SEQUENCE_DEPTH} nested sequences")
