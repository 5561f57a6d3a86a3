"""The real mammograms, read in place from the folder that MAMMOGRAM_SAMPLES names."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from fourview.types import View
from fourview_training.data.mammogram import Visit, mammogram


def samples():
    if not (folder := os.environ.get("MAMMOGRAM_SAMPLES")):
        pytest.skip("MAMMOGRAM_SAMPLES does not name the folder of real mammograms")
    return Path(folder)


def real_exams():
    """Each four-view exam's name, and its picture for each view."""
    exams = {
        "nyu": {view: samples() / "nyu-four-view" / f"{view.side}-{view.projection}.png" for view in View}
    }
    for case in sorted(samples().glob("mini-ddsm/*/*/")):
        exams[f"{case.parent.name}-{case.name}"] = {
            view: next(case.glob(f"*.{'LEFT' if view[0] == 'L' else 'RIGHT'}_{view[1:]}.jpg"))
            for view in View
        }
    return exams


def twelve_bits(path):
    return np.rint(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) * (4095 / 255)).astype(np.uint16)


def wrap_exam(pictures, folder):
    visit = Visit(folder.name)
    folder.mkdir(parents=True)
    for view, path in pictures.items():
        mammogram(twelve_bits(path), view, visit).save_as(folder / f"{view}.dcm", enforce_file_format=True)
    return visit.study_uid
