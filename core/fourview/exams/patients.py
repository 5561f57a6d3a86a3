"""Whose study it is. Only mammograms have a say."""

import re
from collections.abc import Iterable, Sequence

from fourview.dicom.image import Image


def find_patients(mammograms: Iterable[Image]) -> list[Image]:
    """Return an image for each patient, from which a report can copy her attributes.

    The patient with the most images comes first or, among equals, the one whose images came first.
    """
    groups: list[list[Image]] = []
    for image in sorted(mammograms, key=_authority, reverse=True):
        group = next((group for group in groups if not any(_conflict(image, other) for other in group)), None)
        if group is None:
            groups.append(group := [])
        group.append(image)
    groups.sort(key=lambda group: (-len(group), min(image.arrival for image in group)))
    return [group[0] for group in groups]


def explain_conflict(patients: Sequence[Image]) -> str:
    """Return why the study gets no score, or "" for one patient. It goes into reports, and names nobody."""
    if len(patients) < 2:
        return ""
    if len(ids := {image.patient_id for image in patients} - {""}) > 1:
        return f"the study holds {len(ids)} different Patient IDs"
    difference = _conflict(patients[0], patients[1]) or "their details differ"
    return f"the study holds images of {len(patients)} different patients: {difference}"


def _authority(image: Image) -> tuple[bool, bool, bool, int, str]:
    """Prefer the image that identifies the patient best, then one that fills a view, then the last."""
    return (
        bool(image.patient_id),
        bool(image.identity.issuer),
        not image.reason,
        image.arrival,
        str(image.path),
    )


def _conflict(first: Image, second: Image) -> str:
    """Return what shows that these are of two patients, or ""."""
    issuers = {image.identity.issuer.casefold() for image in (first, second)}
    birth_dates = {re.sub(r"\D", "", image.identity.birth_date) for image in (first, second)}
    if len({first.patient_id, second.patient_id} - {""}) > 1:
        return "their Patient IDs differ"
    if len(issuers - {""}) > 1:
        return "their Patient IDs have different issuers"
    if len(birth_dates - {""}) > 1:
        return "their birth dates differ"
    names = {tuple(re.findall(r"\w+", image.identity.name.casefold())) for image in (first, second)}
    if not (first.patient_id and second.patient_id) and (len(names) > 1 or len(birth_dates) > 1):
        return "a Patient ID is empty, and the names or birth dates differ"
    return ""
