import numpy as np
import pytest

from fourview.dicom.describe import describe
from fourview.exams.preparation import prepare
from fourview.pixels.preprocess import load_view
from fourview.types import View
from fourview_training.data.mammogram import Visit, mammogram
from tests.core.pixels.pictures import SMALL, difference, from_array, from_dicom, phantom
from tests.support.phantoms import changed, save
from tests.support.samples import real_exams, samples, twelve_bits


def hung(pixels, view, **attributes):
    return changed(mammogram(np.ascontiguousarray(pixels), View(view), Visit()), **attributes)


@pytest.mark.parametrize("view", View)
@pytest.mark.parametrize("quarters", [1, 3])
@pytest.mark.parametrize("orientation", ["absent", "stale"])
def test_an_image_that_lies_sideways_is_turned_back(view, quarters, orientation, tmp_path):
    pixels = phantom((512, 416), view)
    image = hung(np.rot90(pixels, quarters), view)
    if orientation == "absent":
        del image.PatientOrientation
    turned = from_dicom(image, tmp_path)
    assert difference(turned, from_array(pixels)) < 2 and "sideways" in turned.doubt
    assert np.array_equal(
        turned.placement.from_stored(image.pixel_array), pixels[:, :: 1 if view.side == "L" else -1]
    )


def test_real_images_that_lie_sideways_are_turned():
    for exam in real_exams().values():
        for quarters, view in ((1, "LCC"), (3, "RMLO")):
            pixels = twelve_bits(exam[view])[::2, ::2]
            turned = from_array(np.rot90(pixels, quarters))
            upright = from_array(pixels).placement.from_stored(pixels)
            found = turned.placement.from_stored(np.rot90(pixels, quarters))
            assert np.array_equal(found, upright) or np.array_equal(found[::-1], upright), exam[view]


def test_the_pixels_outweigh_a_header_that_wrongly_says_sideways(tmp_path):
    view = from_dicom(hung(phantom(), "LCC", PatientOrientation=["R", "A"]), tmp_path)
    assert difference(view, from_array(phantom())) < 2 and "Patient Orientation" in view.doubt


@pytest.mark.parametrize(
    "side",
    [
        {"ViewPosition": "L CC"},
        {"Laterality": "L"},
        {"ViewPosition": None, "SeriesDescription": "left cc"},
    ],
)
def test_any_tag_that_names_the_side_tells_that_a_cc_view_is_upside_down(side, tmp_path):
    image = hung(phantom()[::-1, ::-1], "LCC", ImageLaterality=None, PatientOrientation=["P", "L"], **side)
    view = from_dicom(image, tmp_path)
    assert difference(view, from_array(phantom())) < 2 and not view.doubt


def test_a_cc_view_whose_header_names_no_side_may_be_upside_down(tmp_path):
    assert "upside down" in from_dicom(hung(phantom(), "LCC", ImageLaterality=None), tmp_path).doubt


def overflowing():
    """Return an MLO view whose outline is taller at the nipple's end than at the chest wall."""
    pixels = phantom((1600, 1600), "LMLO")[400:1200, :700].copy()
    pixels[700:, :200] = pixels[:40, 640:] = 0
    return pixels


@pytest.mark.parametrize(("across", "mirrored"), [("A", False), ("P", True)])
def test_patient_orientation_decides_where_the_outline_cannot(across, mirrored, tmp_path):
    view = from_dicom(hung(overflowing(), "LMLO", PatientOrientation=[across, "FR"]), tmp_path)
    assert view.placement.mirrored == mirrored and not view.doubt


@pytest.mark.parametrize("facing", [1, -1])
def test_else_the_muscle_decides_and_the_result_has_a_note(facing, tmp_path, loader):
    (path,) = save([hung(overflowing()[:, ::facing], "LMLO", PatientOrientation=None)], tmp_path)
    prepared = prepare("1", [describe(path)], SMALL, (), loader)
    assert prepared.views[path].placement.mirrored == (facing < 0)
    assert prepared.selection().notes == (
        "an LMLO image may face the wrong way: its outline does not show the chest wall",
    )


def test_a_real_breast_that_a_tumour_has_blunted_faces_the_right_way():
    assert load_view(samples() / "cdd-cesm/images/P59_R_CM_CC.jpg", SMALL).placement.mirrored
