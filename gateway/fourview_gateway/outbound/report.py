"""Write a result as a TID 1500 Measurement Report."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from highdicom import sc, sr
from pydicom import DataElement, Dataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from fourview import __version__
from fourview.dicom.file import data_set
from fourview.dicom.image import Image
from fourview.result import Result
from fourview.types import Array, Side
from fourview_gateway.state.facts import PRODUCT, REQUIRED_ATTRIBUTES, Attributes

SCORE = Code("SCORE", "99FOURVIEW", "Model score")
THRESHOLD = Code("THRESHOLD", "99FOURVIEW", "Operating point")
PREVALENCE = Code("PREVALENCE", "99FOURVIEW", "Prevalence of cancer in the calibration data")
FLAG = Code("FLAG", "99FOURVIEW", "Score at or above the operating point")
NO_SCORE = Code("NOSCORE", "99FOURVIEW", "Reason for no score")

_DEVICE_UID = "2.25.329255778939738633428668065320980531797"
_MAMMOGRAPHY = Code("71651007", "SCT", "Mammography")
_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_LATERALITY = {Side.L: codes.SCT.Left, Side.R: codes.SCT.Right}


@dataclass(frozen=True)
class EncodedReport:
    uid: str
    series_uid: str
    file: bytes
    capture: bytes | None  # a Secondary Capture, for viewers that show no SR


def write_report(
    result: Result,
    images: Sequence[Image],
    patient: Image,
    attributes: Attributes,
    predecessors: Sequence[tuple[str, str]] = (),
    sheet: Array | None = None,
) -> EncodedReport:
    """Return the report, under the `attributes` of the image `patient`.

    `predecessors` are the series and SOP UIDs of the reports that it replaces, and `sheet` is an RGB picture.
    """
    latest = {image.sop_uid: image for image in sorted(images, key=lambda image: image.arrival)}
    used = [latest[i.sop_uid] for stack in result.views.values() for i in stack if i.sop_uid in latest]
    sources = used or [patient]
    evidence = {image.sop_uid: _reference(image) for image in sources}

    observer = sr.DeviceObserverIdentifyingAttributes(uid=_DEVICE_UID, name=PRODUCT)
    content = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(codes.DCM.Device, observer)
        ),
        procedure_reported=_MAMMOGRAPHY,
        imaging_measurements=[_breast(result, side, evidence) for side in Side],
    )
    remarks = sr.ContainerContentItem(_EVALUATIONS, relationship_type="CONTAINS")
    skipped = dict.fromkeys(f"Skipped: {image.reason}" for image in result.skipped)
    remarks.ContentSequence = sr.ContentSequence(
        [_text(codes.DCM.Comment, line) for line in (*result.notices, *result.notes, *skipped)]
    )
    content[0].ContentSequence.append(remarks)

    document = sr.ComprehensiveSR(
        evidence=list(evidence.values()),
        content=content[0],
        is_complete=True,
        **_new_series(result, 9000, "scores"),
    )
    if predecessors:
        document.PredecessorDocumentsSequence = [_predecessors(result.study_uid, predecessors)]
    capture = None if sheet is None else _encode(_capture(result, sheet), attributes)
    file = _encode(document, attributes)
    return EncodedReport(document.SOPInstanceUID, document.SeriesInstanceUID, file, capture)


def read_scores(report: Dataset) -> dict[Side, float | None]:
    """Return each breast's score, as a reader of the report would find it."""
    scores: dict[Side, float | None] = {}
    for group in sr.ComprehensiveSR.from_dataset(report).content.get_image_measurement_groups():  # type: ignore[attr-defined]
        side = next(side for side in Side if group.finding_sites[0].laterality == _LATERALITY[side])
        scores[side] = next((float(item.value) for item in group.get_measurements(name=SCORE)), None)
    return scores


def _breast(
    result: Result, side: Side, evidence: dict[str, Dataset]
) -> sr.MeasurementsAndQualitativeEvaluations:
    breast = result.breasts[side]
    algorithm = sr.AlgorithmIdentification(
        f"{PRODUCT} {breast.model or ''}".strip(), breast.model_version or __version__
    )
    measurements, evaluations = [], []
    if breast.score is not None:
        measurements.append(sr.Measurement(SCORE, breast.score, codes.UCUM.NoUnits))
    if breast.probability is not None:
        measurements.append(_percent(codes.DCM.ProbabilityOfCancer, breast.probability))
    if breast.threshold is not None:
        measurements.append(sr.Measurement(THRESHOLD, breast.threshold, codes.UCUM.NoUnits))
    if breast.prevalence is not None:
        measurements.append(_percent(PREVALENCE, breast.prevalence))
    if breast.flagged is not None:
        evaluations.append(sr.QualitativeEvaluation(FLAG, codes.SCT.Yes if breast.flagged else codes.SCT.No))
    uids = dict.fromkeys(image.sop_uid for view in side.views for image in result.views.get(view, ()))
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(uid.generate_uid(prefix=None), f"{side.word} breast"),
        finding_sites=[sr.FindingSite(codes.SCT.Breast, laterality=_LATERALITY[side])],
        algorithm_id=algorithm,
        measurements=measurements,
        qualitative_evaluations=evaluations,
        source_images=[
            sr.SourceImageForMeasurementGroup(evidence[u].SOPClassUID, u) for u in uids if u in evidence
        ],
    )
    if breast.reason:
        group[0].ContentSequence.append(_text(NO_SCORE, breast.reason))
    return group


def _percent(name: Code, share: float) -> sr.Measurement:
    return sr.Measurement(name, round(100 * share, 4), Code("%", "UCUM", "Percent"))


def _new_series(result: Result, numbers_from: int, what: str) -> dict[str, Any]:
    return {
        "series_instance_uid": uid.generate_uid(prefix=None),
        "series_number": numbers_from + result.revision,
        "series_description": f"{PRODUCT} {what} ({'DEMO MODEL' if result.demo else 'research use'})",
        "sop_instance_uid": uid.generate_uid(prefix=None),
        "instance_number": result.revision,
        "manufacturer": PRODUCT,
        "manufacturer_model_name": PRODUCT,
        "software_versions": __version__,
    }


def _capture(result: Result, sheet: Array) -> Dataset:
    series = _new_series(result, 9500, "heat maps")
    capture = sc.SCImage(
        sheet, "RGB", 8, "PATIENT", result.study_uid, patient_orientation=("L", "F"), **series
    )
    capture.PatientOrientation, capture.Laterality = [], ""  # it shows both breasts, from two directions
    return capture


def _encode(document: Dataset, attributes: Attributes) -> bytes:
    _copy_attributes(attributes, document)
    document.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def _text(name: Code, value: str) -> sr.TextContentItem:
    """Return a text item in ASCII, which every character set that a study may use includes."""
    printable = "".join(character if " " <= character <= "}" else "?" for character in value)
    return sr.TextContentItem(name, printable, relationship_type="CONTAINS")


def _reference(image: Image) -> Dataset:
    """Return what highdicom needs of a source image. It is strict, so the patient is copied in later."""
    reference = data_set(**dict.fromkeys(REQUIRED_ATTRIBUTES))
    reference.StudyInstanceUID, reference.SOPInstanceUID = image.study_uid, image.sop_uid
    reference.SeriesInstanceUID = image.series_uid or image.study_uid
    reference.SOPClassUID = image.sop_class or uid.SecondaryCaptureImageStorage
    return reference


def _predecessors(study_uid: str, reports: Sequence[tuple[str, str]]) -> Dataset:
    series = [
        data_set(
            SeriesInstanceUID=series_uid,
            ReferencedSOPSequence=[
                data_set(ReferencedSOPClassUID=uid.ComprehensiveSRStorage, ReferencedSOPInstanceUID=sop_uid)
            ],
        )
        for series_uid, sop_uid in reports
    ]
    return data_set(StudyInstanceUID=study_uid, ReferencedSeriesSequence=series)


def _copy_attributes(attributes: Attributes, document: Dataset) -> None:
    """Copy byte for byte, so that even a broken character set gives the same name as in the images."""
    for keyword, stored in attributes.items():
        vr, raw = dictionary_VR(keyword), stored.encode("latin-1")
        value = raw if vr in ("PN", "LO", "SH") else raw.decode("ascii", "ignore").strip(" \0")
        document[keyword] = DataElement(keyword, vr, value, validation_mode=config.IGNORE)
