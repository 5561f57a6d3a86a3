import cv2
import numpy as np
import pytest

from fourview.dicom.describe import describe
from fourview.exams.preparation import prepare
from fourview.pixels.preprocess import load_view
from tests.core.pixels.pictures import SMALL, from_array, phantom
from tests.support.forms import store
from tests.support.phantoms import exam, save
from tests.support.samples import real_exams, twelve_bits


def with_implant(pixels, tissue=0.05, rise=8, size=0.6):
    """Return the breast at `tissue` times its brightness, round an implant whose edge is `rise` steep."""
    place = from_array(pixels).placement
    left, top, width, height = place.box
    rows, columns = np.indices(pixels.shape)
    depth = np.abs(columns - (left + width if place.mirrored else left)) / (size * width)
    inside = np.maximum(1 - depth**2 - ((rows - top - 0.55 * height) / (0.45 * size * height)) ** 2, 0)
    opacity = np.minimum(np.sqrt(rise * inside), 1) * (pixels > 0)
    shown = tissue * pixels * (4000 / pixels.max())
    return (shown + opacity * 0.9 * (4000 - shown)).astype(np.uint16)


@pytest.mark.parametrize("view", ["LCC", "RMLO"])
@pytest.mark.parametrize("tissue", [0.03, 0.1, 0.3, 0.6])
@pytest.mark.parametrize("rise", [3, 100])
def test_an_implant_is_seen_and_the_tissue_round_it_is_kept(view, tissue, rise):
    plain = from_array(phantom(view=view))
    found = from_array(with_implant(phantom(view=view), tissue, rise))
    assert found.has_implant and not plain.has_implant
    assert found.placement.box == pytest.approx(plain.placement.box, abs=12)
    assert found.pixels[100:150, 180:220].mean() > 50


@pytest.mark.parametrize("view", ["LCC", "LMLO", "RCC", "RMLO"])
@pytest.mark.parametrize("tissue", [0.04, 0.6])
def test_an_implant_is_seen_in_real_tissue(view, tissue):
    assert from_array(with_implant(twelve_bits(real_exams()["nyu"][view])[::3, ::3], tissue)).has_implant


def test_no_real_muscle_label_or_dense_breast_is_an_implant():
    paths = [path for pictures in real_exams().values() for path in pictures.values()]
    assert not [path for path in paths if load_view(path, SMALL).has_implant]


def test_a_large_round_mass_is_no_implant():
    pixels = phantom() + cv2.circle(np.zeros((1024, 832), np.uint16), (250, 512), 150, 2000, cv2.FILLED)
    assert not from_array(pixels).has_implant


@pytest.mark.parametrize(("accepts", "views"), [((), "RCC RMLO"), (("implant",), "LCC LMLO RCC RMLO")])
def test_an_implant_in_the_pixels_counts_like_one_in_the_header(accepts, views, tmp_path, loader):
    images = exam()
    store(images["LCC"], with_implant(images["LCC"].pixel_array))
    found = prepare("1", [describe(path) for path in save(images.values(), tmp_path)], SMALL, accepts, loader)
    assert list(found.exam.views) == views.split()
    assert found.exam.notes == ("the left breast has an implant",)
    assert not found.exam.complete
