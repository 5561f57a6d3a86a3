"""The steps that `make.py` takes with the release and the tests repeat with today's code."""

import contextlib
import csv
import hashlib
import os
from pathlib import Path
from unittest import mock

import numpy as np
from pydicom import dcmread
from pydicom.filereader import read_file_meta_info

import fourview
from tests.support.commands import wait_for
from tests.support.forms import store, write_form

COMMIT = "41941ee"
STORED = Path(__file__).parent / COMMIT
CENTURY_HOURS = 100 * 365 * 24

# Gateway settings under which no stored study moves on, however long ago it arrived.
AT_REST = {
    "retention_hours": CENTURY_HOURS,
    "quiet_seconds": 3600 * CENTURY_HOURS,
    "incomplete_seconds": 3600 * CENTURY_HOURS,
}
SEARCHES = ("", "sort=score", "q=patient-re", "q=acc-waiting", "state=set_aside", "limit=2&offset=3")

# The golden views: a name for each, with its image, form, enlargement and preprocessing settings.
_SMALL = {"height": 96, "width": 64}
_FORMS = (
    "plain",
    "monochrome1",
    "sigmoid",
    "voi-lut-beside-windows",
    "no-window",
    "white-padding",
    "signed",
    "mirrored",
    "turned",
    "transposed",
    "8-bits",
    "jpeg-ls",
    "jpeg-2000",
)
VIEW_CASES = {
    **{form: ("RMLO", form, 1, _SMALL) for form in _FORMS},
    "left": ("LCC", "plain", 1, _SMALL),
    "otsu": ("RMLO", "plain", 1, _SMALL | {"crop": "otsu"}),
    "no-crop": ("RMLO", "plain", 1, _SMALL | {"crop": "none"}),
    "no-clahe": ("LCC", "plain", 1, _SMALL | {"clahe_clip": 0, "percentiles": (0, 100)}),
    "strong-clahe": ("LCC", "plain", 1, {"height": 128, "width": 128, "clahe_clip": 4}),
    "large": ("RMLO", "plain", 14, _SMALL),  # large enough to be halved first
    "large-jpeg-2000": ("RMLO", "jpeg-2000", 14, _SMALL),  # and to be decoded at a lower resolution
}


def write_view_case(name, stored, path):
    """Write that golden view's input to `path`, and return its preprocessing settings."""
    view, form, enlargement, settings = VIEW_CASES[name]
    image = dcmread(stored / "views" / f"{view}.dcm")
    store(image, np.kron(image.pixel_array, np.ones((enlargement, enlargement))))
    write_form(form, image, path)
    return settings


def score_into_journal(folder):
    """Score `studies` into `scores.jsonl`, both in `folder`, and return the summary.

    A journal knows a file by its path and its times, which no copy keeps. So the path leads through the
    working directory, and the files' times read as zero.
    """
    here, real_stat = Path("/proc/self/cwd"), os.stat

    def stat(path, **options):
        status = real_stat(path, **options)
        if str(path).startswith(str(here / "studies")):
            return os.stat_result(status, {"st_mtime_ns": 0, "st_ctime_ns": 0})
        return status

    with contextlib.chdir(folder), mock.patch("os.stat", stat):
        return fourview.write_scores(here / "studies", "scores.jsonl", repository="repository")


def read_predictions(evaluation):
    """Return the score of each breast in a folder that `fourview evaluate` wrote."""
    with (evaluation / "predictions.csv").open() as file:
        return {f"{r['patient_id']} {r['laterality']}": float(r["score"]) for r in csv.DictReader(file)}


def wait_for_delivery(gateway, study_uid, revision=1):
    """Return the study, once that revision has been delivered."""

    def delivered():
        study = gateway.study(study_uid)
        deliveries = [d for r in study["revisions"] if r["number"] == revision for d in r["deliveries"]]
        return any(delivery["delivered_at"] for delivery in deliveries) and study

    return wait_for(delivered)


def received_digests(folder, study_uid):
    """Return the SHA-256 of each of the study's data sets that `storescp +B` received, by SOP UID."""
    digests = {}
    for path in folder.iterdir():
        if dcmread(path).StudyInstanceUID == study_uid:
            meta = read_file_meta_info(path)
            start = 144 + meta.FileMetaInformationGroupLength  # the receiver writes what comes before
            digests[meta.MediaStorageSOPInstanceUID] = hashlib.sha256(path.read_bytes()[start:]).hexdigest()
    return digests
