"""Preprocessing gives the views that the released models were trained on."""

import numpy as np
import pytest

from fourview.pixels.preprocess import load_view
from fourview.pixels.settings import Preprocessing
from tests.released.answers import assert_holds, recorded
from tests.released.observing import STORED, VIEW_CASES, write_view_case


@pytest.mark.parametrize("name", VIEW_CASES)
def test_a_view_is_as_it_was(name, tmp_path):
    settings = write_view_case(name, STORED, tmp_path / "image")
    view = load_view(tmp_path / "image", Preprocessing(**settings))
    with np.load(STORED / "views/golden.npz") as golden:
        # In grey levels. Another processor may round a few pixels the other way.
        assert np.abs(view.pixels - golden[name].astype(int)).mean() < 0.05
    assert_holds(
        {"placement": view.placement.model_dump(mode="json"), "voi": view.voi}, recorded("views")[name]
    )
