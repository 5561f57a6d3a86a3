import pytest
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code, snomed_mapping

from fourview.dicom.describe import describe
from fourview.dicom.file import data_set
from fourview.dicom.view_and_side import MODIFIER_CODES, VIEW_CODES, read_side
from fourview.exams.exam import assemble
from fourview_training.data.mammogram import code_item
from tests.support.phantoms import changed, exam, rejection_note, save

NO_VIEW = {"ViewPosition": None, "ViewCodeSequence": None}
NO_LABEL = NO_VIEW | {"ImageLaterality": None}
CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
TOMO_2D = {"ImageType": ["DERIVED", "PRIMARY", "TOMO_2D", "LEFT"]}
VOLUME = data_set(ReferencedSOPClassUID=uid.BreastTomosynthesisImageStorage)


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
    assert set(standard) <= set(MODIFIER_CODES)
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
        *(
            ({keyword: name}, "LCC", "ViewCodeSequence")
            for keyword in ("SeriesDescription", "ProtocolName")
            for name in (
                "MG Diagnostic Left incl. magnification",
                "Mammographie beidseits + Spot",
                "Unilateral with spot XCCL",
                "Post-biopsy clip check",
                "CC, MLO, rolled",
                "Breast 2D & V-Preview",
                "Bilateral tomo slices",
                "CC S",
                "Mammella S CC",
            )
        ),
        ({"SeriesDescription": "L CC", "ProtocolName": "Spot"}, "LCC", "ViewCodeSequence"),
        (CAPTURE | {"SeriesDescription": "Screening with CAD and tomo"}, "LCC", "ViewCodeSequence"),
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
        (coded(Code("Y-X1770", "SNM3", "")) | {"ViewPosition": "XCCL"}, "XCCL view, not"),
        (coded(Code("Y-X1771", "SNM3", "")), "XCCM view"),
        (coded(Code("R-102CF", "SRT", "")) | {"ViewPosition": "XCCM"}, "XCC view, not"),
        (coded(Code("3", "99LOCAL", "Exaggerated CC, lateral")), "XCCL view"),
        *(
            ({"SeriesDescription": name}, "spot")
            for name in ("Spot", "LT SPOT VIEWS", "SPOT W MAG", "L CC S")
        ),
        ({"SeriesDescription": "Mammo specimen left"}, "specimen view"),
        ({"SeriesDescription": "DIAG MAMMO L CC WITH SPOT"}, "spot"),
        ({"SeriesDescription": "L CC", "ProtocolName": "L CC SPOT"}, "spot"),
        ({"SeriesDescription": "MAMMO DIAG LEFT", "PaddleDescription": "10CM SPOT"}, "spot"),
        ({"SeriesDescription": "CC S", "ImageLaterality": "R"}, "spot"),
        ({"SeriesDescription": "MAMMO DIAG LEFT", "ImageLaterality": None}, "no tag names the side"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesDescription": "Mammo CAD results"}, "CAD"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesDescription": "Screen Save"}, "capture"),
        *(
            ({"ImageType": ["DERIVED", "PRIMARY", name, "RIGHT"]}, "biopsy view")
            for name in ("STEREO", "STEREO_PLUS", "SCOUT", "PRE_FIRE", "POSTMARKER", "TOMO_BIOPSY")
        ),
        ({"BiopsyTargetSequence": [data_set(TargetUID="1.2")]}, "biopsy view"),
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
        ({"SeriesDescription": "L CC", "ProtocolName": "L CC Tomo Combo"}, None),
        *(
            (CAPTURE | {"SeriesDescription": name}, "tomosynthesis")
            for name in ("LCC Tomo", "DBT", "3D L CC")
        ),
        (CAPTURE | {"SourceImageSequence": [VOLUME]}, "tomosynthesis"),
        (CAPTURE | {"SeriesDescription": "L CC Tomo C-View"}, "synthesized"),
        ({"ImageType": ["DERIVED", "PRIMARY"], "SeriesDescription": "Screening S-View"}, "synthesized"),
        ({"ImageType": ["DERIVED", "PRIMARY"], "SeriesDescription": "Screening with S-View"}, None),
        ({"ImageType": ["ORIGINAL", "PRIMARY"], "SeriesDescription": "Screening S-View"}, None),
        (TOMO_2D, "synthesized"),
        (TOMO_2D | {"Exposure": 80}, None),
        (TOMO_2D | {"Exposure": 80, "NumberOfTomosynthesisSourceImages": 25}, "synthesized"),
        (TOMO_2D | {"Exposure": 80, "SourceImageSequence": [VOLUME]}, "synthesized"),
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


@pytest.mark.parametrize(
    ("factor", "reason"), [(b"1,04", ""), (b"1,80", "magnification view"), (b"n/a ", "")]
)
def test_a_decimal_comma_in_the_magnification(factor, reason, tmp_path):
    (path,) = save([changed(exam()["LCC"], EstimatedRadiographicMagnificationFactor="1.23")], tmp_path)
    path.write_bytes(path.read_bytes().replace(b"DS\4\0" + b"1.23", b"DS\4\0" + factor))
    assert describe(path).reason == reason
