"""Turn a DICOM header into an `Image`."""

import errno
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset

from fourview.dicom.file import read_file, text
from fourview.dicom.image import Identity, Image
from fourview.dicom.kinds import read_kind, rejected_uids, rejects_for_quality
from fourview.dicom.view_and_side import read_label
from fourview.errors import UnusableImageError, unreadable
from fourview.types import View

SERIES_UID = 0x0020000E  # the last of the tags that identify an instance
_DAMAGED = "damaged DICOM header"
_LONGEST_TEXT = 256


def describe(path: Path, listed_view: View | None = None) -> Image:
    """Return what the file's header says. A file that cannot be used comes back with the reason."""
    return describe_header(path, *read_header(path), listed_view)


def read_header(path: Path) -> tuple[Dataset, UnusableImageError | None]:
    """Return the header. For a damaged one, return the part that names its study, and the fault."""
    try:
        return read_file(path).header, None
    except UnusableImageError as fault:
        try:
            return read_file(path, SERIES_UID).header, fault
        except UnusableImageError as earlier:
            return Dataset(), earlier


def describe_header(
    path: Path, header: Dataset, fault: UnusableImageError | None = None, listed_view: View | None = None
) -> Image:
    """Return the facts in what `read_header` gave."""
    image = Image(path)
    try:
        with unreadable(_DAMAGED):
            image = _identify(path, header)
            if fault:
                raise fault
            if rejects := rejected_uids(header):
                note = replace(image, rejects=rejects, rejects_for_quality=rejects_for_quality(header))
                return note.skip("not_mammogram", "rejection note")
            kind = read_kind(header)
            label = read_label(header, listed_view)
            number = text(header, "InstanceNumber")
            return replace(
                image,
                view=label.view,
                view_source=label.source,
                doubt=label.doubt,
                kind=kind,
                implant=label.displaced or text(header, "BreastImplantPresent").upper() == "YES",
                displaced=label.displaced,
                tile=label.tile,
                part=label.part,
                acquired=_acquired(header),
                exposed_at=_digits(header, "AcquisitionDateTime")[8:14]
                or _digits(header, "AcquisitionTime")[:6],
                instance_number=int(number) if number.isdecimal() else 0,
            )
    except UnusableImageError as error:
        if error.cause in ("unreadable", "limit"):  # the result's notes are to name the view that is lost
            with suppress(UnusableImageError), unreadable(_DAMAGED):
                image = replace(image, view=read_label(header, listed_view).view)
        return image.failed(error)


def read_study_uid(path: Path) -> str:
    """Return the Study Instance UID that `describe` would give, for less reading."""
    try:
        with unreadable(_DAMAGED):
            return _study_uid(read_file(path, SERIES_UID).header)
    except UnusableImageError as error:
        if getattr(error.__cause__, "errno", None) in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            raise  # every other file would be passed over too
        return ""


def read_identity(header: Dataset) -> Identity:
    return Identity(
        issuer=_lenient_text(header, "IssuerOfPatientID"),
        name=_lenient_text(header, "PatientName"),
        birth_date=_lenient_text(header, "PatientBirthDate"),
        sex=_lenient_text(header, "PatientSex"),
        accession=_lenient_text(header, "AccessionNumber"),
        study_date=_lenient_text(header, "StudyDate"),
    )


def parse_age(written: str) -> int | None:
    """Return the whole years in "054Y", "54" or "54.5". An age of 0 stands for an unknown one."""
    found = re.fullmatch(r"0*([1-9]\d{0,2})([.,]\d+)? ?(y|yrs?|years)?", written, re.I)
    return int(found[1]) if found else None


def _identify(path: Path, header: Dataset) -> Image:
    return Image(
        path,
        study_uid=_study_uid(header),
        series_uid=_uid(header, "SeriesInstanceUID"),
        sop_uid=_uid(header, "SOPInstanceUID"),
        sop_class=_uid(header, "SOPClassUID"),
        modality=_lenient_text(header, "Modality"),
        patient_id=_lenient_text(header, "PatientID"),
        identity=read_identity(header),
        age=parse_age(_lenient_text(header, "PatientAge")),
        manufacturer=_lenient_text(header, "Manufacturer"),
        device_model=_lenient_text(header, "ManufacturerModelName"),
    )


def _study_uid(header: Dataset) -> str:
    # A file that ends inside its Study UID must not found a study of its own.
    element = header.get_item("StudyInstanceUID") if "StudyInstanceUID" in header else None
    if element is not None and len(element.value or "") < getattr(element, "length", 0):
        raise UnusableImageError("unreadable", "the header is cut short")
    return _uid(header, "StudyInstanceUID")


def _uid(header: Dataset, keyword: str) -> str:
    """Return the first value, since a report can refer to no UID that has several."""
    return _lenient_text(header, keyword).partition("\\")[0]


def _lenient_text(header: Dataset, keyword: str) -> str:
    """Return text that can be stored. An attribute that cannot be read counts as absent."""
    try:
        with unreadable(keyword):
            return text(header, keyword)[:_LONGEST_TEXT].encode(errors="replace").decode()
    except UnusableImageError as error:
        if error.cause == "temporary":
            raise
        return ""


def _digits(header: Dataset, keyword: str) -> str:
    return re.sub(r"\D", "", _lenient_text(header, keyword))


def _acquired(header: Dataset) -> str:
    for keywords in (
        ("AcquisitionDateTime",),
        ("AcquisitionDate", "AcquisitionTime"),
        ("ContentDate", "ContentTime"),
    ):
        if _digits(header, keywords[-1]):
            return "".join(_digits(header, keyword) for keyword in keywords)
    return ""
