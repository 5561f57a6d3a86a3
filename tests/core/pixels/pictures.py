"""Drawn mammograms, and their views."""

import cv2
import numpy as np

from fourview.pixels.preprocess import load_view, preprocess
from fourview.pixels.pyramid import halve
from fourview.pixels.settings import Preprocessing
from fourview.pixels.source import Source
from fourview_training.data.phantoms import draw_exam

SMALL = Preprocessing(height=256, width=256)


def phantom(shape=(1024, 832), view="LCC", seed=1):
    return next(drawn.pixels for drawn in draw_exam(seed, "", shape) if drawn.view == view)


def with_bright_skin(pixels):
    """Return the picture as a digital device shows it: dim fat, bright strands and a bright skin line."""
    breast = (pixels > 0).astype(np.uint8)
    depth = cv2.distanceTransform(breast, cv2.DIST_L1, 3)
    noise = cv2.GaussianBlur(np.random.default_rng(0).standard_normal(pixels.shape), (0, 0), 2)
    strands = 1500 * np.exp(-np.abs(noise) / 0.02)
    tissue = pixels / 3 + cv2.GaussianBlur(strands, (0, 0), 1)
    return np.select([depth == 0, depth == 1, depth <= 4], [0, 15, 2600], tissue).astype(np.uint16)


def from_array(pixels, settings=SMALL, levels=None):
    def brightness(level):
        if levels is not None:
            levels.append(level)
        return halve(pixels.astype(np.float32), level)

    return preprocess(Source(pixels.shape, brightness), settings)


def from_dicom(image, folder):
    image.save_as(folder / "image", enforce_file_format=True)
    return load_view(folder / "image", SMALL)


def difference(view, other):
    """Return the mean difference in grey levels. Under 2 counts as the same view."""
    return np.abs(view.pixels - other.pixels.astype(int)).mean()
