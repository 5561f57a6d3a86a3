"""A result as one row of a table."""

import re
from collections.abc import Iterable
from datetime import date

from fourview.dicom.image import Image
from fourview.result import Result
from fourview.types import CONVENTIONAL

IMAGE_COLUMNS: dict[str, type] = {
    "patient_id": str,
    "accession": str,
    "study_date": str,
    "age": int,
    "manufacturer": str,
    "device_model": str,
    "image_kind": str,
}
_OLDEST = 115  # a greater age comes from a placeholder for the birth date


def image_cells(image: Image, scored: Iterable[Image] = ()) -> dict[str, object]:
    """Return the value of each of `IMAGE_COLUMNS`, from the image that says whose study it is.

    The kind is that of the `scored` images, if any are given, such as "conventional+synthesized".
    """
    return {
        "patient_id": image.patient_id,
        "accession": image.identity.accession,
        "study_date": real_date(image.identity.study_date),
        "age": age_of(image),
        "manufacturer": image.manufacturer,
        "device_model": image.device_model,
        "image_kind": "+".join(sorted({each.kind or CONVENTIONAL for each in [*scored] or [image]})),
    }


def exam_score(result: Result) -> float | None:
    """Return the higher breast's score."""
    return max((b.score for b in result.breasts.values() if b.score is not None), default=None)


def result_row(result: Result, columns: Iterable[str], **cells: object) -> dict[str, object]:
    """Return the value of each column.

    A column names one of the given `cells`, a field of the result, or a field of a breast, which is spelled
    as `L_score` or as `left_score`. `score` is the exam's.
    """
    cells["score"] = exam_score(result)
    cells["notices"] = " ".join(result.notices)
    for side, breast in result.breasts.items():
        for field, value in breast:
            cells[f"{side}_{field}"] = cells[f"{side.word}_{field}"] = value
    return {name: cells[name] if name in cells else getattr(result, name) for name in columns}


def age_of(image: Image) -> int | None:
    """Return the Patient's Age, or else the years from the birth date to the study date."""
    born, examined = real_date(image.identity.birth_date), real_date(image.identity.study_date)
    years = (int(examined) - int(born)) // 10_000 if born and examined else 0
    return image.age or (years if 0 < years <= _OLDEST else None)


def real_date(written: str) -> str:
    """Return a header's date as YYYYMMDD, or "" for a placeholder such as 00000000 or 19000101."""
    digits = re.sub(r"[^0-9]", "", written)
    try:
        return digits if len(digits) == 8 and 1900 < date.fromisoformat(digits).year < 2100 else ""
    except ValueError:
        return ""
