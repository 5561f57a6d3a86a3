import cv2
import numpy as np
import pytest

from fourview.card import Preprocessing
from fourview.dicom.describe import describe
from fourview.heatmaps import HeatMap
from fourview.pixels.preprocess import load_picture, load_view
from fourview.scoring import prepare_for, score
from fourview_training.phantoms import SHAPE, draw_exam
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


def test_the_models_heat_peaks_on_the_lesion_in_the_original_image(engine, loader, tmp_path):
    """The demo's maps have 4x4 cells, each three times as wide as a lesion, so not every peak can hit."""
    for side in "LR":
        radii = []
        for seed in range(7000, 7010):
            images = [describe(path) for path in save(list(exam(side, seed).values()), tmp_path)]
            scored = score(prepare_for("1", images, engine.cards, loader), engine.cards, engine)
            for phantom, found in zip(draw_exam(seed, side), scored.heat_maps, strict=True):
                if phantom.lesion:
                    radii.append(
                        np.hypot(*(peak(found.on_image(SHAPE)) - phantom.lesion[:2])) / phantom.lesion[2]
                    )
                else:
                    assert np.max(found.heat) < 0.5
        assert np.median(radii) < 1
