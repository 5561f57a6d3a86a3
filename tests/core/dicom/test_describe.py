import pytest
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code, snomed_mapping

from fourview.dicom.describe import describe
from fourview.dicom.labels import MODIFIER_CODES, VIEW_CODES, read_side
from fourview.exams.exam import assemble
from fourview_training.data.mammogram import code_item
from tests.support.phantoms import changed, exam, rejection_note, save

NO_VIEW = {"ViewPosition": None, "ViewCodeSequence": None}
NO_LABEL = NO_VIEW | {"ImageLaterality": None}


@pytest.fixture
def described(tmp_path):
    return lambda **attributes: describe(*save([changed(exam()["LCC"], **attributes)], tmp_path))


def coded(code, *modifiers):
    item = code_item(code)
    item.ViewModifierCodeSequence = [code_item(modifier) for modifier in modifiers]
    return {"ViewCodeSequence": [item], "ViewPosition": None}


def test_our_code_tables_agree_with_the_standards():
    for code in codes.cid4014.concepts.values():
        assert VIEW_CODES[code.value] == VIEW_CODES[snomed_mapping["SCT"][code.value]]
    standard = {code.value: code.meaning.lower() for code in codes.cid4015.concepts.values()}
    for value, name in MODIFIER_CODES.items():
        assert name in standard[snomed_mapping["SRT"].get(value, value)]


@pytest.mark.parametrize(
    ("attributes", "view", "source"),
    [
        (coded(codes.cid4014.MedioLateralObliqueProjection), "LMLO", "ViewCodeSequence"),
        *(
            (coded(Code("R-10242", scheme, "?")), "LCC", "ViewCodeSequence")
            for scheme in ("SRT", "SNM3", "99SDM")
        ),
        (coded(Code("7", "99LOCAL", "medio-lateral oblique")), "LMLO", "ViewCodeSequence"),
        (coded(codes.cid4014.CranioCaudal, codes.cid4015.NippleInProfile), "LCC", "ViewCodeSequence"),
        (NO_VIEW | {"ViewPosition": "mlo"}, "LMLO", "ViewPosition"),
        (NO_LABEL | {"ViewPosition": "RCC"}, "RCC", "ViewPosition"),
        (NO_LABEL | {"ViewPosition": "L MLO"}, "LMLO", "ViewPosition"),
        (NO_LABEL | {"ViewPosition": "LMLO"}, "LMLO", "ViewPosition"),
        (
            NO_LABEL | {"AcquisitionDeviceProcessingDescription": "R MAMMOGRAPHY,CC"},
            "RCC",
            "AcquisitionDevice",
        ),
        (NO_LABEL | {"SeriesDescription": "Left_MLO"}, "LMLO", "SeriesDescription"),
        ({"ImageLaterality": None, "Laterality": "R"}, "RCC", "ViewCodeSequence"),
        ({"Laterality": "B"}, "LCC", "ViewCodeSequence"),
        ({"SeriesDescription": "SCREENING TOMO SYNTHESIS"}, "LCC", "ViewCodeSequence"),
        ({"SeriesDescription": "R MLO"}, "LCC", "ViewCodeSequence"),
        ({"ImageType": ["DERIVED", "PRIMARY"]}, "LCC", "ViewCodeSequence"),
        ({"SOPClassUID": uid.ComputedRadiographyImageStorage, "Modality": "CR"}, "LCC", "ViewCodeSequence"),
        (
            {"SOPClassUID": uid.DigitalXRayImageStorageForPresentation, "Modality": None},
            "LCC",
            "ViewCodeSequence",
        ),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OT"}, "LCC", "ViewCodeSequence"),
    ],
)
def test_recognised(described, attributes, view, source):
    image = described(**attributes)
    assert (image.view, image.reason, image.kind) == (view, "", None)
    assert image.view_source.startswith(source)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"Laterality": "R"}, "contradict each other on the side"),
        ({"ViewPosition": "RCC"}, "contradict each other on the side"),
        ({"ViewPosition": "MLO"}, "contradict each other on the view"),
        (NO_VIEW | {"SeriesDescription": "R CC"}, "contradict each other on the side"),
        ({"ImageLaterality": "B"}, "both breasts"),
        ({"ImageLaterality": None}, "no tag names the side"),
        (NO_VIEW | {"ProtocolName": "CC and MLO"}, "no tag names the view"),
        *((NO_VIEW | {"ViewPosition": name}, f"{name} view") for name in ("ML", "LM", "XCCL", "LMO")),
        (NO_VIEW | {"ViewPosition": "LML"}, "ML view"),
        (coded(codes.cid4014.CranioCaudalExaggeratedLaterally), "XCCL view"),
        (coded(Code("Y-X1770", "SNM3", "cranio-caudal exaggerated laterally")), "XCC view"),
        (coded(codes.cid4014.TissueSpecimenFromBreast), "specimen view"),
        (coded(codes.cid4014.CranioCaudal, codes.cid4015.SpotCompression), "spot compression view"),
        (coded(codes.cid4014.CranioCaudal, Code("R-102D6", "SRT", "")), "magnification view"),
        (NO_VIEW | {"ViewPosition": "LMCC"}, "magnification view"),
        ({"SeriesDescription": "L CC RL"}, "rolled view"),
        ({"SeriesDescription": "L XCCL"}, "contradict each other on the view"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesDescription": "CAD marks"}, "CAD marks"),
        ({"SeriesDescription": "L CC Spot"}, "spot compression view"),
        ({"EstimatedRadiographicMagnificationFactor": 1.8}, "magnification view"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "STEREO_SCOUT"]}, "biopsy view"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "FOR PROCESSING"),
        ({"SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing}, "FOR PROCESSING"),
        ({"SOPClassUID": uid.BreastTomosynthesisImageStorage, "NumberOfFrames": 60}, "tomosynthesis"),
        (NO_VIEW | {"Modality": "DX", "BodyPartExamined": "CHEST"}, "body part is CHEST"),
        (NO_VIEW | {"Modality": "DX", "BodyPartExamined": None, "ViewPosition": "PA"}, "PA view"),
        ({"SOPClassUID": uid.XRayRadiationDoseSRStorage}, "not a mammogram: X-Ray Radiation Dose SR"),
        ({"SOPClassUID": uid.GrayscaleSoftcopyPresentationStateStorage}, "not a mammogram"),
        ({"PhotometricInterpretation": "RGB", "SamplesPerPixel": 3}, "not a greyscale image"),
    ],
)
def test_never_fills_a_view(described, attributes, reason):
    image = described(**attributes)
    assert not image.view
    assert reason in image.reason


@pytest.mark.parametrize(
    ("attributes", "kind"),
    [
        ({"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]}, "synthesized"),
        *(
            ({"SeriesDescription": f"L CC {name}"}, "synthesized")
            for name in ("C-View", "V-Preview", "S-VIEW")
        ),
        ({"SeriesDescription": "ROUTINE3D_VOL_V-PREVIEW"}, "synthesized"),
        ({"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "NONE"]}, "tomosynthesis"),
        ({"SeriesDescription": "L CC Tomosynthesis Reconstruction"}, "tomosynthesis"),
        ({"ImageType": ["DERIVED", "PRIMARY", "POST_CONTRAST", "SUBTRACTION"]}, "contrast"),
        ({"SeriesDescription": "L CC CESM"}, "contrast"),
        ({"ProtocolName": "L CC C-View"}, "synthesized"),
        ({"ContrastBolusAgent": "Iohexol"}, "contrast"),
        ({"SeriesDescription": "L CC view"}, None),
    ],
)
def test_kinds(described, attributes, kind):
    assert described(**attributes).kind == kind


def test_a_synthesized_image_in_the_tomosynthesis_class_has_its_side_in_a_functional_group(described):
    anatomy, group = Dataset(), Dataset()
    anatomy.FrameLaterality, group.FrameAnatomySequence = "R", [anatomy]
    image = described(
        SOPClassUID=uid.BreastTomosynthesisImageStorage,
        ImageType=["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"],
        ImageLaterality=None,
        SharedFunctionalGroupsSequence=[group],
    )
    assert (image.view, image.kind) == ("RCC", "synthesized")


@pytest.mark.parametrize(
    "attributes",
    [
        coded(codes.cid4014.CranioCaudal, codes.cid4015.ImplantDisplaced),
        {"ViewPosition": "CCID"},
        {"SeriesDescription": "L CC ID"},
    ],
)
def test_implant_displaced(described, attributes):
    image = described(**attributes)
    assert (image.view, image.implant, image.displaced) == ("LCC", True, True)


@pytest.mark.parametrize(("title", "rejects"), [("113001", True), ("113037", True), ("113000", False)])
def test_rejection_notes(title, rejects, tmp_path):
    image = exam()["LCC"]
    assert (
        describe(*save([rejection_note(image, title=title)], tmp_path)).rejects
        == (image.SOPInstanceUID,) * rejects
    )


def test_a_description_that_names_another_view_is_noted(described):
    assert "SeriesDescription says RMLO" in assemble("1", [described(SeriesDescription="R MLO")]).notes[0]


@pytest.mark.parametrize(
    ("attributes", "side"),
    [
        ({}, "L"),
        (NO_LABEL | {"ViewPosition": "RCC"}, "R"),
        (NO_LABEL | {"SeriesDescription": "R MLO"}, "R"),
        ({"SeriesDescription": "R MLO"}, "L"),
        ({"Laterality": "R"}, None),
        (NO_LABEL, None),
    ],
)
def test_read_side(attributes, side):
    assert read_side(changed(exam()["LCC"], **attributes)) == side
