"""A DICOM header as an `Image`."""

import re
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset

from fourview.dicom.file import read_file, text
from fourview.dicom.image import Image
from fourview.dicom.kinds import read_kind, rejected_uids
from fourview.dicom.labels import read_label
from fourview.errors import UnusableImageError, unreadable
from fourview.types import View

SERIES_UID = 0x0020000E  # the last of the tags that identify an instance


def describe(path: Path, listed_view: View | None = None) -> Image:
    """Never raises: a file that cannot be used comes back with the reason."""
    image = Image(path)
    try:
        with unreadable("damaged DICOM header"):
            try:
                header = read_file(path).header
            except UnusableImageError:  # a fault further on still counts against its study
                image = _identify(path, read_file(path, SERIES_UID).header)
                raise
            image = _identify(path, header)
            if rejects := rejected_uids(header):
                return replace(image, rejects=rejects).skip("not_mammogram", "rejection note")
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
                acquired=_acquired(header),
                instance_number=int(number) if number.isdecimal() else 0,
            )
    except UnusableImageError as error:
        return image.failed(error)


def read_study_uid(path: Path) -> str:
    """What `describe` would give, for less reading."""
    try:
        with unreadable("damaged DICOM header"):
            return _identify(path, read_file(path, SERIES_UID).header).study_uid
    except UnusableImageError:
        return ""


def _identify(path: Path, header: Dataset) -> Image:
    # A file that ends inside its Study UID must not found a study of its own.
    element = header.get_item("StudyInstanceUID") if "StudyInstanceUID" in header else None
    if element is not None and len(element.value or "") < getattr(element, "length", 0):
        raise UnusableImageError("unreadable", "the header is cut short")
    return Image(
        path,
        study_uid=text(header, "StudyInstanceUID"),
        series_uid=text(header, "SeriesInstanceUID"),
        sop_uid=text(header, "SOPInstanceUID"),
        sop_class=text(header, "SOPClassUID"),
        patient_id=text(header, "PatientID"),
    )


def _acquired(header: Dataset) -> str:
    for keywords in (
        ("AcquisitionDateTime",),
        ("AcquisitionDate", "AcquisitionTime"),
        ("ContentDate", "ContentTime"),
    ):
        if text(header, keywords[-1]):
            return re.sub(r"\D", "", "".join(text(header, keyword) for keyword in keywords))
    return ""
