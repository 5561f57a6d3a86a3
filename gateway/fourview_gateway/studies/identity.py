"""Whose study it is. One image decides, for the report and for the worklist alike."""

import contextlib
import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fourview.dicom.describe import SERIES_UID
from fourview.dicom.file import read_file, text
from fourview.dicom.image import Image
from fourview.errors import UnusableImageError, unreadable
from fourview.exams.exam import Exam
from fourview_gateway.state.images import REMOVED
from fourview_gateway.state.tables import Study

_SHOWN = {
    "patient_id": "PatientID",
    "patient_name": "PatientName",
    "accession": "AccessionNumber",
    "study_date": "StudyDate",
}
_CORRECTABLE = (
    "PatientID",
    "IssuerOfPatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
)


@dataclass(frozen=True)
class Identity:
    file: str
    values: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> Self:
        values = {}
        with contextlib.suppress(UnusableImageError):
            header = read_file(path, SERIES_UID).header
            for keyword in {*_SHOWN.values(), *_CORRECTABLE}:
                with contextlib.suppress(UnusableImageError), unreadable(keyword):
                    values[keyword] = text(header, keyword)[:256]
        return cls(path.name, values)

    @property
    def digest(self) -> str:
        """When this changes, the same scores need a new report."""
        return hashlib.sha256(repr([self.values.get(name) for name in _CORRECTABLE]).encode()).hexdigest()[
            :32
        ]

    def show_on(self, study: Study) -> None:
        for column, keyword in _SHOWN.items():
            setattr(study, column, self.values.get(keyword, ""))


def deciding_image(exam: Exam) -> Image:
    """The last to arrive of the used images, or else of the others; among two patients, the commoner's."""
    images = [*exam.images, *exam.skipped]
    patients = Counter(image.patient_id for image in images if image.patient_id and image.cause != "rejected")

    def standing(image: Image) -> tuple[bool, bool, int, bool, int]:
        withdrawn = image.cause == "rejected" or bool(image.rejects)
        return (
            image.reason != REMOVED,
            not withdrawn,
            patients[image.patient_id],
            not image.reason,
            image.arrival,
        )

    return max(images, key=standing)
