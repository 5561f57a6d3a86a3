"""The views change only with the preprocessing's version. Run this module to record a new version's."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from fourview.pixels.preprocess import load_view
from fourview.pixels.settings import Preprocessing
from fourview.pixels.version import PREPROCESSING_VERSION
from tests.released.observing import STORED, VIEW_CASES, write_view_case

RECORDED = Path(__file__).with_name(f"views_of_version_{PREPROCESSING_VERSION}.npz")
OPTIONS = {
    "padded": {"fit": "pad", "facing": "left", "width": 90},
    "16-bits": {"bits": 16},
    "min-max": {"normalise": "min-max", "resize": "linear"},
    "window": {"normalise": "none", "crop": "none", "clahe_clip": 0, "bits": 16},
    "standardise": {"normalise": "standardise", "crop": "otsu", "clahe_clip": 0},
}


def make_view(name, folder):
    settings = write_view_case(name if name in VIEW_CASES else "plain", STORED, folder / name)
    return load_view(folder / name, Preprocessing(**settings | OPTIONS.get(name, {}))).pixels


@pytest.mark.parametrize("name", [*VIEW_CASES, *OPTIONS])
def test_a_view_is_as_this_version_recorded_it(name, tmp_path):
    view = make_view(name, tmp_path)
    with np.load(RECORDED) as recorded:
        moved = np.abs(view - recorded[name].astype(int)).mean() * 255 / np.iinfo(view.dtype).max
    # In 8-bit grey levels. Another processor may round a few pixels the other way.
    assert moved < 0.05, "the views have changed: raise PREPROCESSING_VERSION, and record them"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, RECORDED.open("xb") as file:  # never over a version's
        np.savez_compressed(
            file, **{name: make_view(name, Path(scratch)) for name in (*VIEW_CASES, *OPTIONS)}
        )
