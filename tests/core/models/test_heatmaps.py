import itertools

import cv2
import numpy as np
import pytest

from fourview.dicom.describe import describe
from fourview.models.engine import Engine, Inference
from fourview.models.heatmaps import HeatMap
from fourview.models.scoring import prepare_for, score
from fourview.pixels.preprocess import load_picture, load_view
from fourview.pixels.settings import Preprocessing
from fourview_training.data.phantoms import SHAPE, draw_exam, write_data_set
from fourview_training.fitting.predict import run_network
from fourview_training.fitting.train import train
from fourview_training.recipes.recipe import load_recipe
from fourview_training.runs import Run
from tests.support.forms import write_form
from tests.support.phantoms import exam, save


def peak(picture):
    return np.array(cv2.minMaxLoc(cv2.GaussianBlur(picture.astype("f4"), (0, 0), 6))[3])


@pytest.mark.parametrize("view", ["LCC", "RCC"])
@pytest.mark.parametrize("form", ["plain", "mirrored", "turned", "transposed"])
def test_heat_returns_to_the_stored_pixels_and_hangs_as_usual(view, form, tmp_path):
    """With the view itself as its heat, the peak must land on the lesion, which is the brightest spot."""
    path = write_form(form, exam("LR")[view], tmp_path / "image")
    seen, stored = load_view(path, Preprocessing(height=128, width=96, clahe_clip=0)), load_picture(path, 512)
    heat_map = HeatMap(view=view, file="", placement=seen.placement, heat=(seen.pixels / 255).tolist())
    x, y, radius = next(phantom.lesion for phantom in draw_exam(5000, "LR") if phantom.view == view)
    assert np.hypot(*(peak(heat_map.on_image(stored.shape)) - peak(stored))) < radius / 2
    assert np.hypot(*(peak(heat_map.hang(stored)) - (x, y))) < radius / 2


class Unexported(Engine):
    def __init__(self, run):
        self.cards, self._network = {"fvnet": run.card}, run.network()

    def _run(self, card, views):
        return Inference(*run_network(self._network, views))


def test_a_models_heat_peaks_on_the_lesion_in_the_original_image(loader, tmp_path):
    """At 384 pixels a cell of the map is about as wide as a lesion; the demo's are three times that."""
    recipe = load_recipe(
        "fvnet", "demo", ["view_size=384", "epochs=1", "batch_size=2", "validation_share=0.1"]
    )
    train("fvnet", write_data_set(tmp_path / "phantoms", range(100)), tmp_path / "run", recipe)
    engine = Unexported(Run.load(tmp_path / "run"))
    for side, seed in itertools.product("LR", range(7000, 7005)):
        images = [describe(path) for path in save(list(exam(side, seed).values()), tmp_path)]
        scored = score(prepare_for("1", images, engine.cards, loader), engine.cards, engine)
        for phantom, found in zip(draw_exam(seed, side), scored.heat_maps, strict=True):
            if phantom.lesion:
                assert np.hypot(*(peak(found.on_image(SHAPE)) - phantom.lesion[:2])) < phantom.lesion[2]
            else:
                assert np.max(found.heat) < 0.5
