"""Whether an object is a mammogram that could be scored, and of which kind."""

import re

from pydicom import Dataset, uid

from fourview.dicom.file import text, values
from fourview.dicom.labels import DESCRIPTIONS
from fourview.dicom.limits import MAX_FRAMES, MAX_PIXELS, require_within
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
_BIOPSY_TYPE = re.compile(r"STEREO_|TOMO_SCOUT|(PRE|POST)(FIRE|BIOPSY|MARKER)")
_CONTRAST_TYPE = re.compile(r"_CONTRAST|SUBTRACTION|ADDITION|RECOMBINED|(LOW|HIGH)_ENERGY")
_CONTRAST_NAME = re.compile(r"\b(CESM|CEM|CEDM|TICEM|I.VIEW)\b")
_SYNTHESIZED = re.compile(
    r"GENERATED.?2D|\b(C.?VIEW|V.?PREVIEW|S.?VIEW|INTELLIGENT.2D|INSIGHT.?2D|SYNTH(ETIC|ESI[SZ]ED))"
)
_SLICES = re.compile(r"TOMO.*(RECON|PROJECTION|SLICE|SLAB)")
_REJECTIONS = {"113001", "113037", "113038"}  # quality, patient safety, wrong worklist entry


def read_kind(header: Dataset) -> Kind | None:
    """None for an ordinary mammogram; raises for an object that no model could take."""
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
    # A protocol often names a whole combined exam; it describes the image only where nothing else does.
    names = [text(header, keyword) for keyword in DESCRIPTIONS]
    described = (" ".join(names[:2]).strip() or names[2]).upper().replace("_", " ")
    if _BIOPSY_TYPE.search(image_type):
        raise UnusableImageError("view", "biopsy view")
    if (
        re.search(r"\b(CAD|SCREEN.?(SAVE|SHOT|CAPTURE))\b", described)
        and "Secondary Capture" in sop_class.name
    ):
        raise UnusableImageError("not_mammogram", "CAD marks or a screen capture")
    if _CONTRAST_TYPE.search(image_type) or _CONTRAST_NAME.search(described) or _has_contrast_agent(header):
        return "contrast"
    if _SYNTHESIZED.search(described) or re.search("GENERATED_2D|TOMO_2D|INSIGHT", image_type):
        return "synthesized"
    if sop_class in _TOMOSYNTHESIS or re.search("TOMO|VOLUME", image_type) or _SLICES.search(described):
        return "tomosynthesis"
    return None


def rejected_uids(header: Dataset) -> tuple[str, ...]:
    """The instances that a rejection note withdraws; none for any other object."""
    if text(header, "SOPClassUID") != uid.KeyObjectSelectionDocumentStorage:
        return ()
    if not any(
        text(title, "CodeValue") in _REJECTIONS for title in values(header, "ConceptNameCodeSequence")
    ):
        return ()
    holders = values(header, "ContentSequence") + [
        series
        for study in values(header, "CurrentRequestedProcedureEvidenceSequence")
        for series in values(study, "ReferencedSeriesSequence")
    ]
    references = (item for holder in holders for item in values(holder, "ReferencedSOPSequence"))
    return tuple(sorted({text(item, "ReferencedSOPInstanceUID") for item in references}))


def _check_pixel_module(header: Dataset) -> None:
    if not (header.get("Rows") and header.get("Columns") and header.get("BitsAllocated")):
        raise UnusableImageError("unreadable", "the header is cut short, or gives no image size")
    frames = int(header.get("NumberOfFrames") or 1)
    require_within(header.Rows * header.Columns, MAX_PIXELS, "pixels")
    require_within(frames, MAX_FRAMES, "frames")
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
