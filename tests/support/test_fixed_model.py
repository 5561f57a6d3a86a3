"""The fixed model does what the tests that use it take for granted."""

import cv2
import numpy as np
import pytest

from fourview.dicom.describe import describe
from fourview.engines.runtimes import OnnxRuntime
from fourview.models.parity import canaries
from fourview.models.repository import ONNX_FILE
from fourview.models.scoring import prepare_for, score
from fourview_training.data.phantoms import SHAPE, draw_exam
from tests.support.forms import COMPRESSED, write_form
from tests.support.phantoms import exam, retake

MARGIN = 1.5  # of a logit from the threshold


@pytest.fixture
def scored(engine, loader, tmp_path):
    def scored(images, form="plain"):
        paths = [write_form(form, image, tmp_path / image.SOPInstanceUID) for image in images]
        prepared = prepare_for("1", [describe(path) for path in paths], engine.cards, loader)
        return score(prepared, engine.cards, engine)

    return scored


def clearly_flagged(result):
    assert all(abs(breast.logit) > MARGIN for breast in result.breasts.values())
    return "".join(side for side, breast in result.breasts.items() if breast.flagged)


@pytest.mark.parametrize("seed", range(5000, 5004))
@pytest.mark.parametrize("lesions", ["", "L", "R", "LR"])
def test_it_flags_each_lesion_and_puts_its_heat_there(scored, lesions, seed):
    result, heat_maps = scored(exam(lesions, seed).values())
    assert clearly_flagged(result) == lesions
    for phantom, found in zip(draw_exam(seed, lesions), heat_maps, strict=True):
        if phantom.lesion:
            x, y, radius = phantom.lesion
            assert np.hypot(*np.subtract(cv2.minMaxLoc(found.on_image(SHAPE))[3], (x, y))) < radius


@pytest.mark.parametrize("seed", range(5000, 5004))
@pytest.mark.parametrize("view", ["LCC", "LMLO", "RCC", "RMLO"])
def test_a_lesion_in_one_view_is_enough(scored, view, seed):
    images = exam("", seed)
    images[view] = retake(images[view], view[0], seed)
    assert clearly_flagged(scored(images.values()).result) == view[0]


@pytest.mark.parametrize("form", ["mirrored", *COMPRESSED])
def test_the_form_does_not_matter(scored, form):
    assert clearly_flagged(scored(exam("R").values(), form).result) == "R"


@pytest.mark.parametrize("model", ["fvnet", "dualview"])
def test_both_runtimes_agree_on_a_batch(repository, engine, model):
    card = engine.cards[model]
    views = canaries(card, 3)
    expected = OnnxRuntime(repository / model / "1" / ONNX_FILE).run(views)
    answer = engine.infer(card, views)
    for name in ("logit", "heatmap", "features"):
        value = getattr(answer, name)
        assert value.shape == (3, *card.output_shapes[name])
        assert value == pytest.approx(expected[name], abs=1e-4)
