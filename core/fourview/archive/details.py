"""Add to a result what joins it to a site's own records: the patient's ID, the order and the device."""

from fourview.data.manifest import Entry
from fourview.data.result_rows import exam_score, image_cells
from fourview.data.studies import StudyFiles
from fourview.dicom.describe import parse_age
from fourview.exams.patients import find_patients
from fourview.result import Result

_LISTED_TEXT = ("accession", "study_date", "manufacturer", "device_model")


def with_details(result: Result, study: StudyFiles) -> Result:
    """Return the result with those details, from the study's headers or its manifest, unless it has them."""
    if result.patient_id is not None:
        return result
    paths = {image.path for stack in result.views.values() for image in stack}
    used = [image for image in study.images if image.shown_path in paths]
    patients = find_patients(used or [image for image in study.images if image.is_mammogram] or study.images)
    cells = image_cells(patients[0], used)
    if not used:
        cells["image_kind"] = ""
    for entry in study.files:
        if isinstance(entry, Entry):
            cells |= {name: entry.extra[name] for name in _LISTED_TEXT if name in entry.extra}
            cells["age"] = parse_age(entry.extra.get("age", "")) or cells["age"]
    return result.model_copy(update={**cells, "score": exam_score(result)})
