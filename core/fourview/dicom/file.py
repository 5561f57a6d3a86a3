"""Read a DICOM file within fixed limits: the header first, the pixel bytes only on request."""

import io
import math
import struct
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from isal import isal_zlib
from pydicom import Dataset
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_preamble
from pydicom.multival import ConstrainedList
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from fourview.dicom.limits import MAX_PIXEL_BYTES, require_within
from fourview.dicom.parsing import HeaderStream, parse
from fourview.dicom.zips import open_file
from fourview.errors import UnusableImageError, unreadable

PIXEL_DATA = 0x7FE00010
UNDEFINED_LENGTH = 0xFFFFFFFF
_SHORT_TEXT = ("CS", "UI", "LO", "SH", "DA", "TM", "DT")
_ESCAPE = b"\x1b"  # switches to another character set


@dataclass(frozen=True)
class DicomFile:
    path: Path
    header: Dataset
    syntax: UID
    start: int  # where the data set begins in the file
    pixel_offset: int  # where the element after the header begins in the inflated data set

    def pixel_bytes(self) -> memoryview:
        """Return the value of Pixel Data: raw samples, or the encapsulated items."""
        samples = int(self.header.Rows) * int(self.header.Columns)
        file, size = open_file(self.path)
        with file:
            require_within(size, MAX_PIXEL_BYTES, "bytes in a 2D image")
            if self.syntax == DeflatedExplicitVRLittleEndian:
                data = memoryview(_inflate(file, self.start, self.pixel_offset + 12 + 2 * samples))
            elif isinstance(file, io.BufferedReader):
                data = np.fromfile(file, np.uint8, offset=self.start).data  # in huge pages, unlike `read`
            else:
                data = memoryview(file.read(size))[self.start :]  # all of it, so that a zip checks its CRC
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
    """Return whether a file has the DICM mark, or is a bare data set that starts in group 2 or 8."""
    with open_file(path)[0] as file:
        return _starts_as_dicom(file)


def read_file(path: Path, last_tag: int = PIXEL_DATA - 1) -> DicomFile:
    """Read the header up to `last_tag`. `dcmread` would inflate and allocate without bound."""
    with unreadable("damaged DICOM header"), open_file(path)[0] as file:
        if not _starts_as_dicom(file):
            inner_zip = path.suffix.lower() == ".zip" and not path.exists()
            reason = "a zip inside a zip; unpack the outer one" if inner_zip else "not a DICOM file"
            raise UnusableImageError("not_mammogram", reason)
        stream = HeaderStream(partial(_first_bytes, file))
        read_preamble(stream, force=True)
        meta = parse(stream, ExplicitVRLittleEndian, lambda tag: tag >> 16 != 2)
        syntax = UID(text(meta, "TransferSyntaxUID") or ImplicitVRLittleEndian)
        start = origin = stream.tell()
        if syntax == DeflatedExplicitVRLittleEndian:
            stream, origin = HeaderStream(partial(_inflate, file, start)), 0
        header = parse(stream, syntax, lambda tag: tag > last_tag)
        return DicomFile(path, header, syntax, start, stream.tell() - origin)


def data_set(**attributes: object) -> Dataset:
    made = Dataset()
    for keyword, value in attributes.items():
        setattr(made, keyword, value)
    return made


def values(dataset: Dataset, keyword: str) -> list[Any]:
    """Return an attribute's values or items. An empty one counts as absent."""
    tag = keyword_dict[keyword]
    if tag not in dataset.keys():  # noqa: SIM118  (several times faster than asking the data set)
        return []
    value = dataset[tag].value
    items = value if isinstance(value, ConstrainedList | list) else [value]
    return [item for item in items if item is not None and item != "" and item != b""]


def text(dataset: Dataset, keyword: str) -> str:
    """Return an attribute's values, joined by backslashes, as text that can be written as UTF-8."""
    tag = keyword_dict[keyword]
    if tag not in dataset.keys():  # noqa: SIM118
        return ""
    element = dataset.get_item(tag)
    if isinstance(element, RawDataElement) and (element.VR or dictionary_VR(tag)) in _SHORT_TEXT:
        written = element.value or b""
        if written.isascii() and _ESCAPE not in written:  # pydicom takes several times as long
            return "\\".join(filter(None, [value.strip(" \0") for value in written.decode().split("\\")]))
    joined = "\\".join([str(value).strip(" \0") for value in values(dataset, keyword)])
    return joined if joined.isascii() else joined.encode(errors="replace").decode()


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
    """Return the item in which a one-frame enhanced image keeps these attributes, or else the header."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in values(header, groups)[:1]:
            for item in values(group, keyword):
                return cast(Dataset, item)
    return header


def _starts_as_dicom(file: IO[bytes]) -> bool:
    start = file.read(132)
    return start[128:] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00")


def _first_bytes(file: IO[bytes], size: int) -> bytes:
    file.seek(0)
    return file.read(size)


def _inflate(file: IO[bytes], start: int, size: int) -> bytes:
    """Return the first `size` bytes of the deflated data set that begins at `start`."""
    file.seek(start)
    inflater = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
    return inflater.decompress(file.read(size + size // 8 + 1024), size)
