"""What the release answered, and how today's answers are compared with that."""

import json

import pytest

from tests.released.observing import STORED

# How far a number that a model makes may move, since processors round differently.
ROUNDING = 1e-3


def recorded(name):
    return json.loads((STORED / "answers" / f"{name}.json").read_text())


def assert_holds(found, expected, tolerance=None, where="the answer"):
    """Assert that `found` has all that `expected` has. Its objects may have gained fields."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for name, value in expected.items():
            assert name in found, f"{where} has lost {name}"
            assert_holds(found[name], value, tolerance, f"{where}.{name}")
    elif isinstance(expected, list) and isinstance(found, list):
        assert len(found) == len(expected), where
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, tolerance, f"{where}[{index}]")
    elif isinstance(expected, float) and tolerance:
        assert found == pytest.approx(expected, abs=tolerance), where
    else:
        assert found == expected, where
