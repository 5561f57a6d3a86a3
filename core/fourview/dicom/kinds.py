"""Whether an object is a mammogram that could be scored, and of which kind."""

import re

from pydicom import Dataset, uid

from fourview.dicom.file import numbers, text, values
from fourview.dicom.limits import MAX_PIXELS, require_within
from fourview.dicom.wording import image_descriptions, read_wording
from fourview.errors import UnusableImageError
from fourview.types import Kind

_FOR_PROCESSING = {
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.DigitalXRayImageStorageForProcessing,
    uid.BreastProjectionXRayImageStorageForProcessing,
}
_TOMOSYNTHESIS = {uid.BreastTomosynthesisImageStorage, uid.BreastProjectionXRayImageStorageForPresentation}
_RADIOGRAPHS = {
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForPresentation,
    uid.ComputedRadiographyImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
}
_BIOPSY_TYPE = re.compile(r"STEREO|SCOUT|BIOPSY|SPECIMEN|NEEDLE|(PRE|POST)[_ -]?(FIRE|MARKER|CLIP)")
_CONTRAST_TYPE = re.compile(r"_CONTRAST|SUBTRACTION|ADDITION|RECOMBINED|(LOW|HIGH)_ENERGY")
_CONTRAST_NAME = re.compile(r"\b(CESM|CEM|CEDM|TICEM|I.VIEW)\b")
_SYNTHESIZED = re.compile(
    r"GENERATED.?2D|\b(C.?VIEW|V.?PREVIEW|S.?VIEW|INTELLIGENT.2D|INSIGHT.?2D|SYNTH(ETIC|ESI[SZ]ED))"
)
_SYNTHESIZED_TYPE = re.compile(r"GENERATED.?2D|SYNTHETIC|SYNTHESI[SZ]ED|C.?VIEW|V.?PREVIEW|INSIGHT(?!.?3D)")
_TOMOSYNTHESIS_TYPE = re.compile(r"TOMO(?!_2D)|VOLUME|DBT|INSIGHT.?3D")
_SLICES = re.compile(r"(TOMO|DBT).*(RECON|PROJ|SLICE|SLAB|PLANE)|TOMOSYNTHESIS IMAGE")
_TOMOSYNTHESIS_WORD = re.compile(r"TOMO|\b(DBT|BTO|3D|SLICES?|SLABS?)\b")
_CAPTURE = re.compile(r"\b(CAD|SCREEN.?(SAVE|SHOT|CAPTURE))\b")
_CAD_OUTPUT = re.compile(r"\bCAD.(MARK|RESULT|REPORT|OVERLAY|FINDING|OUTPUT|SUMMARY|SC\b)")
_FOR_QUALITY = "113001"
_REJECTIONS = {_FOR_QUALITY, "113037", "113038"}  # also for patient safety, and for a wrong worklist entry


def read_kind(header: Dataset) -> Kind | None:
    """Return None for an ordinary mammogram. Raise for an object that no model could take."""
    if "DirectoryRecordSequence" in header:
        raise UnusableImageError("not_mammogram", "a DICOMDIR, which only lists other files")
    sop_class = uid.UID(text(header, "SOPClassUID"))
    if sop_class in _FOR_PROCESSING or text(header, "PresentationIntentType").upper() == "FOR PROCESSING":
        raise UnusableImageError("kind", "FOR PROCESSING image; only FOR PRESENTATION images are scored")
    if sop_class and sop_class not in _RADIOGRAPHS | _TOMOSYNTHESIS:
        raise UnusableImageError("not_mammogram", f"not a mammogram: {sop_class.name}")
    body_part = text(header, "BodyPartExamined").upper()
    if body_part and not re.search("BREAST|MAMM", body_part) and text(header, "Modality") != "MG":
        raise UnusableImageError("not_mammogram", f"not a mammogram: the body part is {body_part}")
    if text(header, "QualityControlImage").upper() == "YES":
        raise UnusableImageError("not_mammogram", "quality control image")
    _check_pixel_module(header)

    image_type = text(header, "ImageType").upper()
    described = _described(header)
    is_capture = "Secondary Capture" in sop_class.name
    if _BIOPSY_TYPE.search(image_type) or values(header, "BiopsyTargetSequence"):
        raise UnusableImageError("view", "biopsy view")
    if is_capture and (
        _CAPTURE.search(f"{described} {image_type}")
        or _CAD_OUTPUT.search(text(header, "SeriesDescription").upper())
    ):
        raise UnusableImageError("not_mammogram", "CAD marks or a screen capture")
    if _CONTRAST_TYPE.search(image_type) or _CONTRAST_NAME.search(described) or _has_contrast_agent(header):
        return "contrast"
    if _SYNTHESIZED.search(described) or _SYNTHESIZED_TYPE.search(image_type):
        return "synthesized"
    if image_type.startswith("DERIVED") and _is_synthesized_series(header):
        return "synthesized"
    if "TOMO_2D" in image_type:  # sources disagree on whether it is the 2D exposure of a combined exam
        return None if _is_single_exposure(header) and sop_class not in _TOMOSYNTHESIS else "synthesized"
    if sop_class in _TOMOSYNTHESIS or _TOMOSYNTHESIS_TYPE.search(image_type) or _SLICES.search(described):
        return "tomosynthesis"
    if is_capture and (_TOMOSYNTHESIS_WORD.search(described) or _comes_from_sweep(header)):
        return "tomosynthesis"
    return None


def rejected_uids(header: Dataset) -> tuple[str, ...]:
    """Return the instances that a rejection note withdraws, and none for any other object."""
    if text(header, "SOPClassUID") != uid.KeyObjectSelectionDocumentStorage:
        return ()
    if _REJECTIONS.isdisjoint(_titles(header)):
        return ()
    holders = values(header, "ContentSequence") + [
        series
        for study in values(header, "CurrentRequestedProcedureEvidenceSequence")
        for series in values(study, "ReferencedSeriesSequence")
    ]
    references = (item for holder in holders for item in values(holder, "ReferencedSOPSequence"))
    return tuple(sorted({text(item, "ReferencedSOPInstanceUID") for item in references}))


def rejects_for_quality(header: Dataset) -> bool:
    return _FOR_QUALITY in _titles(header)


def _titles(header: Dataset) -> set[str]:
    return {text(title, "CodeValue") for title in values(header, "ConceptNameCodeSequence")}


def _check_pixel_module(header: Dataset) -> None:
    if not (header.get("Rows") and header.get("Columns") and header.get("BitsAllocated")):
        raise UnusableImageError("unreadable", "the header is cut short, or gives no image size")
    frames = int(max(numbers(header, "NumberOfFrames"), default=1))
    require_within(header.Rows * header.Columns, MAX_PIXELS, "pixels")
    if frames > 1:
        raise UnusableImageError("kind", f"tomosynthesis or other multi-frame image ({frames} frames)")
    photometric = text(header, "PhotometricInterpretation").upper()
    if photometric not in ("MONOCHROME1", "MONOCHROME2") or (header.get("SamplesPerPixel") or 1) != 1:
        raise UnusableImageError(
            "not_mammogram", f"not a greyscale image: {photometric or 'no colour model'}"
        )


def _has_contrast_agent(header: Dataset) -> bool:
    named = text(header, "ContrastBolusAgent").upper() not in ("", "NO", "NONE", "N")
    return named or bool(values(header, "ContrastBolusAgentSequence"))


def _described(header: Dataset) -> str:
    """Return the image's descriptions. A protocol may name a combined exam, so it counts only alone."""
    descriptions = image_descriptions(header)
    protocol = descriptions.pop("ProtocolName", "")
    return (" ".join(descriptions.values()) or protocol).upper().replace("_", " ")


def _is_synthesized_series(header: Dataset) -> bool:
    """Return whether the series has a name like "Screening C-View", which leaves no room for real 2D."""
    name = text(header, "SeriesDescription").upper().replace("_", " ")
    return bool(_SYNTHESIZED.search(name)) and not read_wording(name).lists_more


def _is_single_exposure(header: Dataset) -> bool:
    """Return whether the header records an exposure, and nothing that speaks of a sweep."""
    amounts = ("Exposure", "ExposureInuAs", "ExposureTime", "XRayTubeCurrent")
    is_exposed = any(amount > 0 for keyword in amounts for amount in numbers(header, keyword))
    has_several_sources = len(values(header, "SourceImageSequence")) > 1
    return is_exposed and not has_several_sources and not _comes_from_sweep(header)


def _comes_from_sweep(header: Dataset) -> bool:
    sources = {text(item, "ReferencedSOPClassUID") for item in values(header, "SourceImageSequence")}
    return bool(
        sources & {*_TOMOSYNTHESIS, uid.BreastProjectionXRayImageStorageForProcessing}
        or any(count > 1 for count in numbers(header, "NumberOfTomosynthesisSourceImages"))
        or any(numbers(header, "TomoAngle"))
        or values(header, "XRay3DAcquisitionSequence")
        or re.search("SYNTHE", f"{text(header, 'TomoClass')} {text(header, 'DerivationDescription')}".upper())
    )
