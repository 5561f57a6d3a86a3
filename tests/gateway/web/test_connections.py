"""Idle connections and a shortage of file handles, on both ports."""

import contextlib
import os
import resource
import select
import socket

import httpx
import psutil
import pytest

from tests.support.archives import storescp
from tests.support.commands import run, wait_for
from tests.support.phantoms import exam, save
from tests.support.service import Service

UPLOAD = (
    b"POST /dicom-web/studies HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n"
    b"Content-Type: multipart/related; boundary=b\r\n\r\n--b\r\nA: b\r\n\r\nhalf"
)
OPENINGS = {
    "http_port": [b"", b"GET /readyz HTTP/1.1\r\nHost: loc", UPLOAD],
    "dicom_port": [b"", b"\x01", b"\x01\x00\x00\x00\x00\x50half"],
}


@pytest.fixture
def connect():
    """Opens connections that send one of the openings, and then nothing."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))

    def connect(port, openings, count):
        connections = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(count)
        ]
        for number, connection in enumerate(connections):
            with contextlib.suppress(OSError):
                connection.sendall(openings[number % len(openings)])
        return connections

    with contextlib.ExitStack() as stack:
        yield connect
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def is_closed(connection):
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    try:
        return bool(poller.poll(0)) and not connection.recv(9999)
    except ConnectionError:
        return True


def assert_serves(gateway, folder):
    """Check C-ECHO, /readyz, and the way of a study from storescu to the PACS's folder."""
    run("echoscu", "127.0.0.1", gateway.settings.dicom_port)
    assert httpx.get(f"{gateway.settings.http_url}/readyz", timeout=60, trust_env=False).is_success
    run("storescu", "127.0.0.1", gateway.settings.dicom_port, *save(list(exam().values()), folder))
    wait_for(lambda: list((folder / "pacs").iterdir()))


@pytest.fixture
def pacs(tmp_path):
    with storescp(tmp_path / "pacs") as port:
        yield f"PACS@127.0.0.1:{port}"


@pytest.fixture
def service(tmp_path, repository, pacs):
    """The real command, started with the usual 1,024 file handles."""
    service = Service(tmp_path, repository, engine="in-process", destinations=[pacs])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        service.launch()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    try:
        wait_for(service.is_ready, 180)
        yield service
    finally:
        service.stop()


def test_idle_connections_are_bounded_and_lock_nobody_out(service, connect, tmp_path):
    process = psutil.Process(service.process.pid)
    for name, openings in OPENINGS.items():
        connect(getattr(service.settings, name), openings, 1100)
    assert_serves(service, tmp_path)
    assert process.num_fds() < 700 and process.num_threads() < 400
    assert process.rlimit(resource.RLIMIT_NOFILE)[0] > 1024
    assert service.log.stat().st_size < 20_000


def test_service_resumes_quietly_after_the_handles_ran_out(service, connect, tmp_path):
    process = psutil.Process(service.process.pid)
    limits = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    for name in OPENINGS:
        connect(getattr(service.settings, name), [b""], 5)
    wait_for(lambda: service.log.read_text().count("Too many open files") >= 20)
    assert run("echoscu", "-ta", 2, "127.0.0.1", service.settings.dicom_port, check=False).returncode
    assert service.log.stat().st_size < 20_000
    process.rlimit(resource.RLIMIT_NOFILE, limits)
    assert_serves(service, tmp_path)


@pytest.mark.parametrize("name", OPENINGS)
def test_idle_and_trickling_connections_time_out(start, connect, name):
    port = getattr(start(network_seconds=1).settings, name)
    waiting = set(connect(port, OPENINGS[name], 3))
    (trickling,) = connect(port, [b"GET /" if name == "http_port" else b"\x01\x00\x00\x01\x00\x00"], 1)
    waiting.add(trickling)

    def all_closed():
        with contextlib.suppress(OSError):
            trickling.send(b"x")
        waiting.difference_update([connection for connection in waiting if is_closed(connection)])
        return not waiting

    wait_for(all_closed, 20)


@pytest.mark.usefixtures("connect")
def test_dicom_works_on_handles_above_1023(start, pacs, tmp_path):
    gateway = start(destinations=[pacs])
    with contextlib.ExitStack() as stack:
        for _ in range(1100):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        assert_serves(gateway, tmp_path)
