"""Wrap pixels as a valid Digital Mammography X-Ray image, FOR PRESENTATION."""

from dataclasses import dataclass, field

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from fourview.dicom.file import data_set
from fourview.types import Array, View

_ORIENTATION = {View.LCC: ["A", "R"], View.RCC: ["P", "L"], View.LMLO: ["A", "FR"], View.RMLO: ["P", "FL"]}
_EMPTY = ("PatientBirthDate", "ReferringPhysicianName", "AccessionNumber", "DetectorType")


def new_uid() -> str:
    return uid.generate_uid(prefix=None)


@dataclass(frozen=True)
class Visit:
    """A visit holds what the images of one study share."""

    patient_id: str = "PHANTOM"
    study_uid: str = field(default_factory=new_uid)
    series_uid: str = field(default_factory=new_uid)


def mammogram(pixels: Array, view: View, visit: Visit, bits: int = 12) -> Dataset:
    """Return the image. In `pixels`, a left breast must point right, and a right breast left."""
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    projection = (
        codes.cid4014.CranioCaudal if view.projection == "CC" else codes.cid4014.MedioLateralObliqueProjection
    )
    view_code = code_item(projection)
    view_code.ViewModifierCodeSequence = []
    attributes = dict.fromkeys(_EMPTY, "") | {
        "SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation,
        "SOPInstanceUID": new_uid(),
        "StudyInstanceUID": visit.study_uid,
        "SeriesInstanceUID": visit.series_uid,
        "PatientID": visit.patient_id,
        "PatientName": f"Phantom^{visit.patient_id}",
        "PatientSex": "F",
        "StudyID": "1",
        "StudyDate": "20000101",
        "StudyTime": "120000",
        "SeriesNumber": 1,
        "InstanceNumber": list(_ORIENTATION).index(view) + 1,
        "Modality": "MG",
        "Manufacturer": "Synthetic",
        "ImageType": ["ORIGINAL", "PRIMARY", ""],
        "PresentationIntentType": "FOR PRESENTATION",
        "BodyPartExamined": "BREAST",
        "OrganExposed": "BREAST",
        "AnatomicRegionSequence": [code_item(codes.SCT.Breast)],
        "ImageLaterality": view.side,
        "ViewPosition": view.projection,
        "ViewCodeSequence": [view_code],
        "PatientOrientation": _ORIENTATION[view],
        "PositionerType": "MAMMOGRAPHIC",
        "BreastImplantPresent": "NO",
        "AcquisitionContextSequence": [],
        "ImagerPixelSpacing": [round(240 / len(pixels), 4)] * 2,
        "PixelIntensityRelationship": "LOG",
        "PixelIntensityRelationshipSign": -1,
        "RescaleIntercept": 0,
        "RescaleSlope": 1,
        "RescaleType": "US",
        "PresentationLUTShape": "IDENTITY",
        "LossyImageCompression": "00",
        "BurnedInAnnotation": "NO",
        "WindowCenter": 2 ** (bits - 1),
        "WindowWidth": 2**bits,
    }
    image.update(data_set(**attributes))
    stored = pixels.astype("u1" if bits <= 8 else "u2")
    image.set_pixel_data(stored, "MONOCHROME2", bits, generate_instance_uid=False)
    return image


def code_item(code: Code) -> Dataset:
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = (
        code.value,
        code.scheme_designator,
        code.meaning,
    )
    return item
