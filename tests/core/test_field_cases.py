"""One real view in the forms that devices write. Each must have the outcome that expected.csv gives it."""

import csv

import numpy as np
import pytest

from fourview.dicom.describe import describe
from fourview.exams.preparation import prepare
from fourview.pixels.settings import Preprocessing
from tests.support.samples import samples


@pytest.fixture
def prepared(loader):
    def prepare_file(name, accepts=()):
        return prepare("1", [describe(samples() / "field-cases" / name)], Preprocessing(), accepts, loader)

    return prepare_file


def test_every_row_holds(prepared):
    def difference(found):
        """The mean difference from the reference's view, of 255."""
        (view,), (reference,) = found.views.values(), prepared("reference.dcm").views.values()
        return np.abs(view.pixels.astype(int) - reference.pixels).mean()

    def causes(found):
        return [] if found.views else [image.cause for image in found.exam.skipped]

    def is_alike(name):
        found = prepared(name)
        return bool(found.views) and difference(found) < 2

    def is_implant_view(name):
        accepted = prepared(name, ["implant"])
        (view,), (reference,) = accepted.views.values(), prepared("reference.dcm").views.values()
        keeps_tissue = np.allclose(view.placement.box, reference.placement.box, atol=8)
        return causes(prepared(name)) == ["kind"] and "implant" in accepted.exam.notes[0] and keeps_tissue

    def is_turned(name):
        (view,) = prepared(name).views.values()
        half = view.pixels.shape[1] // 2
        return bool(prepared(name).exam.notes) and view.pixels[:, :half].mean() > view.pixels[:, half:].mean()

    checks = {
        "used": lambda name: bool(prepared(name).views),
        "used, and like the reference": is_alike,
        "like the reference, or skipped: never a negative": lambda name: (
            causes(prepared(name)) or is_alike(name)
        ),
        "skipped: view": lambda name: causes(prepared(name)) == ["view"],
        "skipped: kind": lambda name: causes(prepared(name)) == ["kind"],
        "treated as an implant view: never cropped to the implant": is_implant_view,
        "turned so that the chest wall is on the left, with a note, or skipped": (
            lambda name: causes(prepared(name)) or is_turned(name)
        ),
    }
    with (samples() / "field-cases/expected.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows
    assert [row for row in rows if not checks[row["expected"]](row["file"])] == []
