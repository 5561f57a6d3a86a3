"""The gateway and Triton, beside the plain and stock pipelines."""

import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import tritonclient.grpc
import tritonclient.http

from benchmarks import baselines
from benchmarks.inputs import PROPOSALS, Study
from benchmarks.timing import compare
from fourview.engines.openvino_cpu import import_openvino
from fourview.engines.runtimes import load_fastest
from fourview.models.repository import active_versions
from tests.support.archives import storescp
from tests.support.commands import is_listening, wait_for
from tests.support.ports import free_port
from tests.support.service import Service, triton
from tests.support.versions import add_version

_CLIENTS = {"gRPC": tritonclient.grpc, "HTTP": tritonclient.http}


def study(options, folder):
    """From the first byte sent to readable scores, by each way in."""
    with (
        Service(folder, options.repository, quiet_seconds=5, incomplete_seconds=300) as service,
        _baseline("plain", options, folder) as plain,
        _baseline("stock", options, folder) as stock,
    ):
        ports = {"gRPC": service.settings.triton_grpc_port, "HTTP": service.settings.triton_http_port}
        ways = {
            "C-STORE": partial(through_gateway, service, c_store),
            "STOW-RS": partial(through_gateway, service, _stow),
            **{f"study model, {name}": partial(_study_model, name, port) for name, port in ports.items()},
            "plain": plain,
            "stock": stock,
        }

        def settle(sent):
            """The report would be written in another contender's turn."""
            service.http.delete(f"/api/studies/{sent.uid}")
            settle_disk(sent)

        for size in options.sizes:
            for form in (form for form in options.forms if form in PROPOSALS):  # DCMTK 3.6.7 has no HTJ2K
                with Study(folder / "sent", size, form) as sent:
                    timed = {name: partial(way, sent) for name, way in ways.items()}
                    compare(f"{size} {form}", timed, options.rounds, partial(settle, sent))


def model(options, _):
    """FV-Net alone, in this process and in Triton."""
    graph = baselines.literal_graph(options.run)
    runtime = load_fastest(active_versions(options.repository)["fvnet"])
    views = np.load(options.run / "validation.npz")["views"][:1]
    compiled = partial(import_openvino().Core().compile_model, graph, "CPU")
    with triton(options.repository) as server:
        ports = {"gRPC": server.grpc, "HTTP": server.http}
        contenders = {
            runtime.name: partial(runtime.run, views),
            **{
                f"Triton, {n}": partial(_infer, n, p, "fvnet", "views", views, "UINT8")
                for n, p in ports.items()
            },
            "ONNX Runtime defaults": partial(baselines.load_model("stock", graph), views),
            "OpenVINO defaults": partial(compiled({}), views),  # bf16, where the processor has it
            "OpenVINO in FP32": partial(compiled({"INFERENCE_PRECISION_HINT": "f32"}), views),
        }
        compare("model", contenders, 3 * options.rounds, before=partial(time.sleep, 0.1))


def throughput(options, folder):
    """Sustained studies a second from four senders, with their reports."""
    studies = [Study(folder / str(number)) for number in range(4)]

    def sustain(through):
        with ThreadPoolExecutor(len(studies)) as senders:
            list(senders.map(lambda sent: [(sent.renew(), through(sent)) for _ in range(3)], studies))

    with (
        Service(folder, options.repository, incomplete_seconds=300, retention_hours=0.002) as service,
        _baseline("stock", options, folder) as stock,
    ):
        ours = partial(through_gateway, service, c_store)
        contenders = {"fourview": partial(sustain, ours), "stock": partial(sustain, stock)}
        compare(
            "12 studies",
            contenders,
            options.rounds,
            lambda: (wait_for(lambda: not service.files()), os.sync()),
        )


def shadow(options, folder):
    """From the first byte sent to the live scores, with a copy of the model in shadow and without one."""
    sent, shadowed = Study(folder / "sent"), shutil.copytree(options.repository, folder / "shadowed")
    add_version(shadowed, shadow=True, name="copy", threshold=0.5)
    with (
        Service(folder / "alone", options.repository, incomplete_seconds=300) as alone,
        Service(folder / "beside", shadowed, incomplete_seconds=300) as beside,
    ):
        wait_for(lambda: time.sleep(1) or beside.http.get("/api/status").json()["shadows"], 300)
        services = {"alone": alone, "with a shadow": beside}
        contenders = {name: partial(through_gateway, s, c_store, sent) for name, s in services.items()}
        compare("shadow", contenders, options.rounds, lambda: (time.sleep(2), settle_disk(sent)))
        assert beside.http.get("/api/shadow").json()[0]["compared"] >= options.rounds


def receiving(options, folder):
    """Receiving alone: the gateway has no engine, so it stores and indexes but does not preprocess."""
    sent = Study(folder / "study")
    service = Service(folder, options.repository, engine=f"grpc://127.0.0.1:{free_port()}")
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
            compare("receiving", contenders, options.rounds, partial(settle_disk, sent))
        finally:
            service.stop()


def settle_disk(sent):
    sent.renew()
    os.sync()
    time.sleep(0.3)


def through_gateway(service, send, sent):
    logged, started = service.log.stat().st_size, send(service, sent)
    while True:
        while logged == (logged := service.log.stat().st_size):  # polling the API would take a core
            time.sleep(0.005)
        if service.study(sent.uid)["status"] == "scored":
            return started


def c_store(service, sent):
    return sent.send(service.settings.dicom_port)


def _stow(service, sent):
    def body():
        for path in sent.paths:
            yield b"--boundary\r\nContent-Type: application/dicom\r\n\r\n"
            with path.open("rb") as file:
                yield from iter(partial(file.read, 2**20), b"")
            yield b"\r\n"
        yield b"--boundary--"

    started, kind = time.perf_counter(), 'multipart/related; type="application/dicom"; boundary=boundary'
    service.http.post("/dicom-web/studies", content=body(), headers={"Content-Type": kind}).raise_for_status()
    return started


def _study_model(protocol, port, sent):
    files = np.array([path.read_bytes() for path in sent.paths], object)
    started, answer = _timed_infer(protocol, port, "study", "dicom", files, "BYTES")
    assert json.loads(answer.as_numpy("result")[0])["status"] == "scored"
    return started


def _infer(*request):
    return _timed_infer(*request)[0]


def _timed_infer(protocol, port, model, name, array, kind):
    """The clock starts once Triton's client has encoded the input."""
    library = _CLIENTS[protocol]
    given = library.InferInput(name, array.shape, kind).set_data_from_numpy(array)
    with library.InferenceServerClient(f"127.0.0.1:{port}") as client:
        return time.perf_counter(), client.infer(model, [given])


def _baseline(kind, options, folder):
    return baseline_server(
        kind, options.run if kind == "plain" else baselines.literal_graph(options.run), folder
    )


@contextmanager
def baseline_server(kind, path, folder):
    """Yield a function that sends a study to that pipeline, and waits for its scores."""
    port = free_port()
    command = [*baselines.COMMAND, "serve", kind, path, str(port), folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:

        def through(sent):
            started = sent.send(port)  # it answers the last image once it has the scores
            assert process.stdout.readline()
            return started

        try:
            wait_for(lambda: is_listening(port), 120)
            yield through
        finally:
            process.kill()
