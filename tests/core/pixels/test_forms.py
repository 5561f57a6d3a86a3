"""One real exam gives the same views and scores in every form."""

import numpy as np
import pytest

from fourview.dicom.describe import describe
from fourview.pixels.preprocess import load_view
from fourview.pixels.settings import Preprocessing
from fourview.types import View
from fourview_training.data.mammogram import Visit, mammogram
from tests.support.engines import score_study
from tests.support.forms import FORMS, write_form
from tests.support.samples import real_exams, samples, twelve_bits


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, demo_engine, loader):
    visit = Visit()
    images = {view: mammogram(twelve_bits(path), view, visit) for view, path in real_exams()["nyu"].items()}

    def outcome(form):
        folder = tmp_path_factory.mktemp("form")
        paths = [write_form(form, image, folder / view) for view, image in images.items()]
        views = [loader.view(path, Preprocessing()) for path in paths]
        result = score_study(visit.study_uid, [describe(path) for path in paths], demo_engine, loader)
        pixels = np.array([view.result().pixels for view in views], int)
        for path in paths:
            path.unlink()
        return pixels, result

    return outcome


@pytest.fixture(scope="module")
def reference(outcome):
    return outcome("plain")


@pytest.mark.parametrize("form", FORMS[1:])
def test_same_views_and_scores(form, outcome, reference):
    pixels, result = outcome(form)
    assert np.abs(pixels - reference[0]).mean(axis=(1, 2)).max() < 2
    for side, breast in result.breasts.items():
        assert breast.score == pytest.approx(reference[1].breasts[side].score, abs=0.02)


@pytest.mark.parametrize(
    ("form", "voi"),
    [
        ("several-windows", "window LINEAR"),
        ("linear-exact", "window LINEAR_EXACT"),
        ("sigmoid", "window SIGMOID"),
        ("voi-lut-beside-windows", "VOI LUT"),
        ("empty-values", "window LINEAR"),
        ("no-window", "none"),
    ],
)
def test_the_result_names_the_voi(form, voi, tmp_path):
    image = mammogram(twelve_bits(real_exams()["nyu"]["LCC"])[::4, ::4], View.LCC, Visit())
    assert load_view(write_form(form, image, tmp_path / "image"), Preprocessing()).voi == voi


def test_twelve_bit_jpeg_decodes_like_its_jpeg_2000_twin():
    jpeg, wavelet = (
        load_view(samples() / "dicom" / name, Preprocessing()) for name in ("MG1_JPLY", "MG1_J2KI")
    )
    assert np.abs(jpeg.pixels - wavelet.pixels.astype(int)).mean() < 2


@pytest.mark.parametrize("extra", [1, 2, 3])
def test_jpeg_2000_of_any_size_reduces(extra, tmp_path):
    pixels = twelve_bits(real_exams()["nyu"]["LCC"]).repeat(2, 0).repeat(2, 1)[: 4000 + extra, : 2600 + extra]
    image, small = mammogram(pixels, View.LCC, Visit()), Preprocessing(height=256, width=256)
    plain, wavelet = (
        load_view(write_form(form, image, tmp_path / form), small) for form in ("plain", "jpeg-2000")
    )
    assert np.abs(plain.pixels - wavelet.pixels.astype(int)).mean() < 2
