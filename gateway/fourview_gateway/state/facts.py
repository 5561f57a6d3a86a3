"""An object's facts: read from its header once, and stored in its row for every later step."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter
from pydicom import Dataset
from pydicom.multival import MultiValue

from fourview.dicom.describe import describe_header
from fourview.dicom.file import text
from fourview.dicom.image import Fault, Identity, Image
from fourview.errors import UnusableImageError, unreadable
from fourview_gateway.state.tables import Instance

PRODUCT = "fourview"  # as our reports name their maker
REMOVED = Fault("other", "removed by retention; send the whole study again")
CHARACTER_SET = "SpecificCharacterSet"
REQUIRED_ATTRIBUTES = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_COPIED_ATTRIBUTES = (*REQUIRED_ATTRIBUTES, "IssuerOfPatientID", "StudyDescription")
_CHARACTER_SETS = re.compile(r"\\?(ISO|GB|UTF.?8)[A-Z0-9_ \\-]*")
_LONGEST_VALUE = 1024
_IMAGE = TypeAdapter(Image)

Attributes = Mapping[str, str]  # by keyword; each character stands for a byte, as in Latin-1


@dataclass(frozen=True)
class Facts:
    image: Image
    attributes: Attributes  # what a report copies
    is_own_report: bool


def read_facts(path: Path, header: Dataset, fault: UnusableImageError | None = None) -> Facts:
    """Return the facts of a header. Only a mammogram's say who the patient is."""
    attributes = read_attributes(header)  # first: pydicom forgets the bytes of a value that it has decoded
    image = describe_header(path, header, fault)
    is_own_report = False
    with suppress(UnusableImageError), unreadable("the model name"):
        is_own_report = image.modality in ("SR", "OT") and text(header, "ManufacturerModelName") == PRODUCT
    if not image.is_mammogram:
        image, attributes = replace(image, patient_id="", identity=Identity()), {}
    return Facts(image, attributes, is_own_report)


def read_attributes(header: Dataset) -> Attributes:
    """Return the patient and study attributes byte for byte, with their character set."""
    found = {}
    for keyword in _COPIED_ATTRIBUTES:
        if keyword in header and isinstance(raw := header.get_item(keyword, keep_deferred=True).value, bytes):
            found[keyword] = raw[:_LONGEST_VALUE].decode("latin-1")
    with suppress(UnusableImageError), unreadable("the character set"):
        if terms := header.get(CHARACTER_SET):
            named = "\\".join(terms) if isinstance(terms, MultiValue) else str(terms)
            if _CHARACTER_SETS.fullmatch(named):  # with any other, no report could be written
                found[CHARACTER_SET] = named
    return found


def identity_digest(image: Image) -> str:
    """Return a digest of whose image it is. When it changes, the same scores need a new report."""
    return hashlib.sha256(repr((image.patient_id, astuple(image.identity))).encode()).hexdigest()[:32]


def dump_image(image: Image) -> str:
    lasting = replace(image, path=Path(), arrival=0, unavailable=None)
    return _IMAGE.dump_json(lasting, exclude_defaults=True).decode()


def parse_image(facts: str) -> Image:
    return _IMAGE.validate_json(facts)


def load_image(row: Instance, folder: Path) -> Image:
    unavailable = REMOVED if row.removed else None
    return replace(parse_image(row.facts), path=folder / row.file, arrival=row.id, unavailable=unavailable)
