from itertools import combinations

import numpy as np
import pytest

from fourview.pixels.fingerprint import is_same_picture, read_fingerprint
from fourview.pixels.preprocess import load_view
from fourview.pixels.settings import Preprocessing
from fourview.types import View
from fourview_training.data.mammogram import Visit, mammogram
from tests.support.forms import write_form
from tests.support.samples import real_exams, twelve_bits


@pytest.fixture(scope="module")
def pixels():
    return twelve_bits(real_exams()["nyu"][View.LMLO])[::2, ::2]


@pytest.fixture
def fingerprint(tmp_path):
    def fingerprint(pixels, form="plain"):
        path = write_form(
            form, mammogram(np.ascontiguousarray(pixels), View.LMLO, Visit()), tmp_path / "image"
        )
        preprocessed, plain = load_view(path, Preprocessing()).fingerprint, read_fingerprint(path)
        assert is_same_picture(preprocessed, plain)
        return preprocessed

    return fingerprint


@pytest.mark.parametrize(
    "form",
    [
        "mirrored",
        "turned",
        "transposed",
        "monochrome1",
        "signed",
        "8-bits",
        "jpeg-extended",
        "jpeg-2000",
    ],
)
def test_every_form_of_an_exposure_is_the_same_picture(pixels, fingerprint, form):
    assert is_same_picture(fingerprint(pixels), fingerprint(pixels, form))


def test_a_breast_that_has_moved_by_a_millimetre_is_another_picture(pixels, fingerprint):
    assert not is_same_picture(fingerprint(pixels), fingerprint(np.roll(pixels, len(pixels) // 200, axis=0)))


def test_no_two_real_views_are_the_same_picture():
    found = [read_fingerprint(path) for exam in real_exams().values() for path in exam.values()]
    assert not any(is_same_picture(*pair) for pair in combinations(found, 2))
