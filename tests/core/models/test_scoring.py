import numpy as np
import pytest

from fourview.dicom.describe import describe
from fourview.errors import EngineError
from fourview.models.engine import Engine, Inference
from tests.support.engines import score_study
from tests.support.forms import store, write_form
from tests.support.phantoms import changed, exam, retake, save


@pytest.fixture
def score(engine, loader, tmp_path):
    def score(images, engine=engine, more=()):
        return score_study(
            "1", [describe(path) for path in [*save(list(images), tmp_path), *more]], engine, loader
        )

    return score


class Only(Engine):
    def __init__(self, engine, model):
        self.cards, self._engine = {model: engine.cards[model]}, engine

    def _run(self, card, views):
        return self._engine.infer(card, views)


@pytest.mark.parametrize("model", ["fvnet", "dualview"])
@pytest.mark.parametrize("seed", range(6000, 6005))
def test_a_lesion_raises_its_own_side_alone(score, demo_engine, model, seed):
    clean = score(exam("", seed).values(), Only(demo_engine, model)).breasts
    for side, other in ("LR", "RL"):
        breasts = score(exam(side, seed).values(), Only(demo_engine, model)).breasts
        assert breasts[side].model == model
        assert breasts[side].score > clean[side].score + 0.5
        assert breasts[other].score == pytest.approx(clean[other].score, abs=0.05)


def test_one_whole_breast_goes_to_the_dual_view_model(score):
    result = score(list(exam("L").values())[:3])
    assert (result.status, result.breasts["L"].model, result.breasts["L"].flagged) == (
        "partial",
        "dualview",
        True,
    )
    assert (result.breasts["R"].score, result.breasts["R"].reason) == (None, "no usable RMLO image")


def test_without_a_dual_view_model_one_breast_gets_a_reason(score, engine):
    result = score(list(exam().values())[:2], Only(engine, "fvnet"))
    assert result.status == "not_scored" and "no live model takes one breast" in result.breasts["L"].reason


def test_a_lesion_in_an_older_retake_is_not_lost(score):
    images = exam("R")
    newer = [retake(images["RCC"]), retake(images["RMLO"])]
    result = score([*images.values(), *newer])
    assert result.views["RCC"][0].sop_uid == newer[0].SOPInstanceUID
    assert result.breasts["R"].score == score(images.values()).breasts["R"].score > 0.5


def test_a_blank_view_gives_a_reason_and_never_a_low_score(score):
    images = exam("R")
    store(images["RCC"], np.zeros((512, 416)))
    result = score(images.values())
    assert result.breasts["R"].score is None and result.skipped[0].reason == "the image is blank"


def test_the_same_image_in_another_syntax_is_one_image(score, tmp_path):
    images = exam()
    result = score(images.values(), more=[write_form("jpeg-ls", images["LCC"], tmp_path / "copy")])
    assert len(result.views["LCC"]) == 1 and not result.notes


def test_two_patients_get_no_score(score):
    images = exam()
    changed(images["RMLO"], PatientID="OTHER")
    result = score(images.values())
    assert result.status == "not_scored" and "Patient IDs" in result.breasts["L"].reason


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_score_that_is_not_finite_is_a_failure(score, engine, value):
    broken = Only(engine, "fvnet")
    broken._run = lambda card, views: Inference(np.array([[0, value]]), np.zeros((1, 4, 4, 4)), None)
    with pytest.raises(EngineError, match="no finite score"):
        score(exam().values(), broken)


def test_a_demo_models_result_says_so(score):
    result = score(exam().values())
    assert result.demo and any("Demo model" in notice for notice in result.notices)
