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


def peak_distances(engine, loader, folder, seeds):
    """From the heat's peak to the lesion's centre, in lesion radii and in cells of the heat map."""
    distances = []
    for seed, side in ((seed, side) for seed in seeds for side in "LR"):
        images = [describe(path) for path in save(list(exam(side, seed).values()), folder)]
        maps = {
            m.view: m
            for m in score(prepare_for("1", images, engine.cards, loader), engine.cards, engine).heat_maps
        }
        for phantom in draw_exam(seed, side):
            found = maps[phantom.view]
            if phantom.lesion:
                offset = peak(found.on_image(SHAPE)) - phantom.lesion[:2]
                cell = np.divide(found.placement.box[2:], np.shape(found.heat)[::-1])
                distances.append((np.hypot(*offset) / phantom.lesion[2], np.abs(offset / cell).max()))
            else:
                assert np.max(found.heat) < 0.5
    return np.array(distances)


def test_the_demo_models_heat_peaks_within_a_cell_of_the_lesion(engine, loader, tmp_path):
    assert peak_distances(engine, loader, tmp_path, range(7000, 7005))[:, 1].max() < 1
