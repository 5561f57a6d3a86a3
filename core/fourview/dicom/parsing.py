"""Parse a data set with pydicom, within fixed limits, and mend the encodings that would fail later."""

import io
from collections.abc import Callable
from dataclasses import dataclass

from pydicom import DataElement, Dataset
from pydicom.datadict import DicomDictionary  # type: ignore[attr-defined]
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_sequence
from pydicom.uid import UID, ExplicitVRBigEndian, ImplicitVRLittleEndian
from pydicom.valuerep import STR_VR

from fourview.dicom.limits import (
    MAX_ELEMENTS,
    MAX_HEADER_BYTES,
    MAX_SEQUENCE_DEPTH,
    MAX_SEQUENCE_ITEMS,
    require_within,
)
from fourview.errors import UnusableImageError

_TEXT = frozenset(vr.value for vr in STR_VR)
_SINGLE_TEXT = frozenset({"LT", "ST", "UT", "UR"})  # a backslash does not separate values here
_BINARY_NUMBERS = frozenset({"US", "SS", "UL", "SL", "UV", "SV", "FL", "FD"})
_ELEMENT_START = 8  # bytes


@dataclass
class _Count:
    """What has been parsed of one header so far."""

    elements: int = 0
    items: int = 0

    def add_elements(self, number: int) -> None:
        self.elements += number
        if self.elements > MAX_ELEMENTS:
            require_within(self.elements, MAX_ELEMENTS, "elements and values in a header")


class _CountingStream(io.BytesIO):
    """Counts what pydicom parses: it reads 8 bytes to start an element, and seeks once for each item.

    Counting here, not in the bytes, holds for every encoding that pydicom tolerates.
    """

    def __init__(self, data: bytes, count: _Count) -> None:
        super().__init__(data)
        self.count = count

    def read(self, size: int | None = 0, /) -> bytes:
        if size == _ELEMENT_START:
            self.count.add_elements(1)
        return io.BytesIO.read(self, size)

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self.count.items += 1
        require_within(self.count.items, MAX_SEQUENCE_ITEMS, "sequence items")
        return io.BytesIO.seek(self, offset, whence)


class HeaderStream(_CountingStream):
    """Fetches little more than is read, and never past the header limit, whatever an element claims."""

    def __init__(self, first_bytes: Callable[[int], bytes]) -> None:
        super().__init__(b"", _Count())
        self._first_bytes, self._fetched = first_bytes, 0

    def read(self, size: int | None = 0, /) -> bytes:
        end = self.tell() + (size or 0)
        if end > self._fetched:
            require_within(end, MAX_HEADER_BYTES, "bytes of header")
            self._fetched = min(2 * end + 2**14, MAX_HEADER_BYTES)
            position = self.tell()
            io.BytesIO.__init__(self, self._first_bytes(self._fetched))
            io.BytesIO.seek(self, position)
        return _CountingStream.read(self, size)


def parse(stream: HeaderStream, syntax: UID, stop_at: Callable[[int], bool]) -> Dataset:
    """Return the elements before the first tag for which `stop_at` is true."""
    try:
        dataset = read_dataset(
            stream,
            is_implicit_VR=syntax == ImplicitVRLittleEndian,  # pydicom corrects a wrong claim
            is_little_endian=syntax != ExplicitVRBigEndian,
            stop_when=lambda tag, _vr, _length: stop_at(int(tag)),
        )
        _finish(dataset, stream.count, depth=0)
    except (RecursionError, OSError) as error:
        cause = error.__context__ if isinstance(error, OSError) else error  # pydicom wraps any in an OSError
        if isinstance(cause, RecursionError):
            require_within(MAX_SEQUENCE_DEPTH + 1, MAX_SEQUENCE_DEPTH, "nested sequences")
        if isinstance(cause, UnusableImageError):
            raise cause from None
        raise
    return dataset


def _finish(dataset: Dataset, count: _Count, depth: int) -> None:
    """Parse the sequences that pydicom left for later. Other values stay raw, in case of damage."""
    require_within(depth, MAX_SEQUENCE_DEPTH, "nested sequences")
    for element in list(dataset.values()):
        standard_vr, multiplicity, *_ = DicomDictionary.get(int(element.tag), ("", ""))
        if element.VR == "SQ" and standard_vr not in ("SQ", ""):
            del dataset[element.tag]  # items are no value for this attribute
            continue
        if isinstance(element, RawDataElement):
            mended = _mend(element, standard_vr, multiplicity, count)
            if mended.VR == "SQ":
                dataset[element.tag] = _parse_sequence(mended, dataset, count)
            elif mended is not element:
                dataset[element.tag] = mended
        if "SQ" in (element.VR, standard_vr):
            for item in dataset[element.tag].value:
                _finish(item, count, depth + 1)


def _mend(element: RawDataElement, standard_vr: str, multiplicity: str, count: _Count) -> RawDataElement:
    """Return the element with a VR that can be decoded, and with one UID where one belongs."""
    written_vr = element.VR
    if standard_vr == "SQ":
        return element._replace(VR="SQ")
    if standard_vr not in _TEXT or (standard_vr in ("DS", "IS") and written_vr in _BINARY_NUMBERS):
        return element
    if written_vr and written_vr != standard_vr:
        element = element._replace(VR=standard_vr)
    if element.value and standard_vr not in _SINGLE_TEXT and (separators := element.value.count(b"\\")):
        count.add_elements(separators)
        if standard_vr == "UI" and multiplicity == "1":
            first = element.value.lstrip(b"\\").partition(b"\\")[0]
            element = element._replace(value=first, length=len(first))
    return element


def _parse_sequence(element: RawDataElement, parent: Dataset, count: _Count) -> DataElement:
    data = element.value or b""
    encoding = parent.original_character_set
    items = read_sequence(
        _CountingStream(data, count), element.is_implicit_VR, element.is_little_endian, len(data), encoding
    )
    return DataElement(element.tag, "SQ", items, already_converted=True)
