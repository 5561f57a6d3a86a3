"""fourview beside the plain and stock pipelines."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np

from benchmarks import baselines
from benchmarks.inputs import Study
from benchmarks.timing import compare
from fourview.card import Preprocessing
from fourview.dicom.describe import describe
from fourview.engines.openvino_cpu import import_openvino
from fourview.engines.runtimes import load_fastest
from fourview.loader import Loader
from fourview.repository import active_versions
from tests.support.archives import storescp
from tests.support.commands import fourview, is_listening, wait_for
from tests.support.forms import SYNTAXES
from tests.support.ports import free_port
from tests.support.service import Service

_BASELINE = [sys.executable, "-m", "benchmarks.baselines"]


def images(options, folder):
    """Reading and preprocessing one image, for each transfer syntax."""
    with Loader() as loader:

        def ours(path):
            loader.forget({path})
            loader.view(describe(path).path, Preprocessing()).result()

        for size in options.sizes:
            for form in options.forms or SYNTAXES:
                (path,) = Study(folder / size / form, size, form, views=1).paths
                contenders = {"fourview": partial(ours, path), "plain": partial(baselines.preprocess, path)}
                compare(f"{size} {form}", contenders, options.rounds)


def model(options, _):
    """FV-Net alone."""
    version = active_versions(options.repository)["fvnet"]
    graph = baselines.literal_graph(options.run)
    runtime, openvino = (
        load_fastest(version),
        import_openvino().Core().compile_model(graph, "CPU"),
    )
    views = np.random.default_rng(0).integers(0, 256, (1, 4, 640, 640), np.uint8)
    contenders = {
        runtime.name: partial(runtime.run, views),
        "ONNX Runtime defaults": partial(baselines.load_model("stock", graph), views),
        "OpenVINO defaults": partial(openvino, views),
    }
    compare("model", contenders, 3 * options.rounds, before=partial(time.sleep, 0.1))


def study(options, folder):
    """From the first byte sent to readable scores."""
    with (
        _service(options, folder) as ours,
        _baseline("plain", options, folder) as plain,
        _baseline("stock", options, folder) as stock,
    ):
        for size in options.sizes:
            for form in options.forms or ("plain", "jpeg-lossless", "jpeg-2000"):
                sent = Study(folder / size / form, size, form)
                contenders = {"fourview": ours, "plain": plain, "stock": stock}
                timed = {name: partial(through, sent) for name, through in contenders.items()}
                compare(f"{size} {form}", timed, options.rounds, partial(_settle, sent))


def throughput(options, folder):
    """Sustained studies a second from four senders."""
    studies = [Study(folder / str(number)) for number in range(4)]

    def sustain(through):
        with ThreadPoolExecutor(len(studies)) as senders:
            list(senders.map(lambda sent: [(sent.renew(), through(sent)) for _ in range(3)], studies))

    with _service(options, folder) as ours, _baseline("stock", options, folder) as stock:
        compare(
            "12 studies",
            {"fourview": partial(sustain, ours), "stock": partial(sustain, stock)},
            options.rounds,
            os.sync,
        )


def receiving(options, folder):
    """Receiving alone: the gateway has no engine, so it stores and indexes but does not preprocess."""
    sent, service = (
        Study(folder / "study"),
        Service(folder, options.repository, engine=f"grpc://127.0.0.1:{free_port()}"),
    )
    with storescp(folder / "dcmtk") as port, storescp(folder / "dcmtk", "+B", "-pdu", 131072) as tuned_port:
        service.launch()
        try:
            wait_for(lambda: is_listening(service.settings.http_port))
            ports = {
                "fourview": service.settings.dicom_port,
                "storescp": port,
                "storescp +B -pdu 131072": tuned_port,
            }
            contenders = {name: partial(sent.send, port) for name, port in ports.items()}
            compare("receiving", contenders, options.rounds, partial(_settle, sent))
        finally:
            service.stop()


def cold(options, folder):
    """Whole commands, from a cold process."""
    sent = Study(folder / "study")
    script = partial(
        subprocess.run, [*_BASELINE, "plain", options.run, *sent.paths], check=True, capture_output=True
    )
    contenders = {
        "fourview": partial(fourview, "score", sent.folder, "--repository", options.repository),
        "plain": script,
    }
    compare("score", contenders, options.rounds)
    compare("--help", {"fourview": partial(fourview, "--help")}, options.rounds)


def _settle(sent):
    sent.renew()
    os.sync()
    time.sleep(0.5)


@contextmanager
def _service(options, folder):
    with Service(
        folder, options.repository, incomplete_seconds=300, retention_hours=0, quiet_seconds=0.2
    ) as service:

        def through(sent):
            logged, started = service.log.stat().st_size, sent.send(service.settings.dicom_port)
            while True:
                while logged == (logged := service.log.stat().st_size):  # polling the API would take a core
                    time.sleep(0.005)
                if service.study(sent.uid)["status"] == "scored":
                    return started

        yield through


@contextmanager
def _baseline(kind, options, folder):
    path = options.run if kind == "plain" else baselines.literal_graph(options.run)
    port = free_port()
    with subprocess.Popen([*_BASELINE, kind, path, str(port), folder], stdout=subprocess.PIPE) as process:

        def through(sent):
            started = sent.send(port)  # it answers the last image once it has the scores
            assert process.stdout.readline()
            return started

        try:
            wait_for(lambda: is_listening(port), 120)
            yield through
        finally:
            process.kill()
