"""Stand-ins for what is slow in a gateway: DICOM bytes, pixels, the network and the models.

Everything else, from the intake through `decide` and the database to the outbox, is the real code.
"""

import json
import pickle
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock
from uuid import uuid4

import numpy as np

from fourview.errors import EngineError, EngineUnavailableError, FourviewError, UnusableImageError, unreadable
from fourview.models.card import Card
from fourview.models.engine import Engine, Inference
from fourview.pixels.fingerprint import fingerprint
from fourview.pixels.orientation import Placement
from fourview.pixels.preprocess import PreprocessedView
from fourview.pixels.settings import Preprocessing
from fourview_gateway.outbound.report import EncodedReport
from fourview_gateway.peers.association import PeerDownError
from fourview_gateway.state.facts import Facts

_PLACEMENT = Placement(shape=(1, 1), box=(0, 0, 1, 1), transposed=False, upside_down=False, mirrored=False)


class Crash(BaseException):
    """The process dies here."""


class World:
    """What is wrong at present, and what is to happen at the next stop in the gateway's work."""

    def __init__(self):
        self.engine_down = self.pacs_down = False
        self.undecodable, self.refused = set(), set()  # exposures; study UIDs
        self.interruptions = {}

    def reach(self, stop):
        if interruption := self.interruptions.pop(stop, None):
            interruption()


def encode(image, exposure):
    return pickle.dumps((image, exposure))


def logit(exposure, version):
    """Different for every exposure, by far more than the parity gate allows."""
    return (exposure * 37 % 101) / 4 - 12 + 0.5 * int(version)


@cache
def _fingerprint(exposure, mirrored):
    cells = np.random.default_rng(exposure).random((32, 32), np.float32)
    return fingerprint(np.ascontiguousarray(cells[:, ::-1]) if mirrored else cells)


class SimulatedLoader:
    """A view is one pixel, which holds the number of its exposure."""

    def __init__(self, world):
        self._world = world

    def view(self, path, _settings):
        def load(image, exposure):
            return PreprocessedView(
                np.array([[exposure]], np.uint8), _PLACEMENT, "none", self._fingerprint(image, exposure)
            )

        return self._decode(path, load)

    def submit(self, _read_fingerprint, path):
        return self._decode(path, self._fingerprint)

    def offer(self, *_):
        pass

    forget = offer

    def _fingerprint(self, image, exposure):
        return _fingerprint(exposure, image.side == "R")

    def _decode(self, path, load):
        self._world.reach("decoding")
        future = Future()
        try:
            with unreadable("cannot decode the pixels"):
                image, exposure = pickle.loads(path.read_bytes())
            if exposure in self._world.undecodable:
                raise UnusableImageError("temporary", "time-out")
            future.set_result(load(image, exposure))
        except UnusableImageError as error:
            future.set_exception(error)
        return future


class SimulatedEngine(Engine):
    def __init__(self, world):
        self._world = world
        self.serve("1")

    def serve(self, version):
        shared = {"version": version, "backbone": "none", "preprocessing": Preprocessing(), "threshold": 0.5}
        self.cards = {
            model: Card(model=model, takes=takes, **shared)
            for model, takes in (("fvnet", "exam"), ("dualview", "breast"))
        }

    def check(self):
        if self._world.engine_down:
            raise EngineUnavailableError("down")

    def _run(self, card, views):
        self._world.reach("scoring")
        self.check()
        if card not in self.cards.values():
            raise EngineError("that version has left service")
        logits = logit(views[..., 0, 0].astype(int), card.version).reshape(len(views), -1, 2).max(axis=2)
        return Inference(logits, np.ones(views.shape), None)


class SimulatedPacs:
    def __init__(self, world, on_report):
        self._world, self._on_report = world, on_report

    def send(self, parcel):
        if self._world.pacs_down:
            raise PeerDownError("down")
        self._world.reach("connecting")
        parcel.confirm()
        report = json.loads(parcel.files[0]) | {"result": json.loads(parcel.result)}
        if report["result"]["study_uid"] in self._world.refused:
            raise FourviewError("HTTP 502")
        self._on_report(report)
        self._world.reach("delivered")


@contextmanager
def simulated_dicom():
    def read_facts(path, *_):
        image = replace(pickle.loads(path.read_bytes())[0], path=path)
        return Facts(image, {"PatientID": image.patient_id}, is_own_report=False)

    def write_report(_result, _images, _patient, attributes, predecessors, _sheet):
        report = {
            "uid": uuid4().hex,
            "patient": attributes["PatientID"],
            "replaces": [uid for _, uid in predecessors],
        }
        return EncodedReport(report["uid"], "series", json.dumps(report).encode(), None)

    with (
        mock.patch("fourview_gateway.state.spool.read_header", lambda _: ()),
        mock.patch("fourview_gateway.state.spool.read_facts", read_facts),
        mock.patch("fourview_gateway.studies.worker.write_report", write_report),
        mock.patch("os.fsync", lambda _: None),
    ):
        yield
