"""The client tells a server that is unavailable from a model that fails on a request."""

import socket
from contextlib import closing

import numpy as np
import psutil
import pytest

from fourview.errors import EngineError, EngineUnavailableError
from fourview.models.parity import canaries
from fourview.triton.client import TritonEngine
from tests.support import service
from tests.support.ports import free_port


@pytest.fixture(scope="module")
def triton(repository):
    with service.triton(repository) as process:
        yield process


@pytest.fixture
def card(engine):
    return engine.cards["fvnet"]


def failure(ports, card, views=None, **options):
    """Return the type of the error that an inference on these servers raises."""
    with (
        closing(TritonEngine([f"127.0.0.1:{port}" for port in ports], **options)) as client,
        pytest.raises(EngineError) as caught,
    ):
        client.infer(card, canaries(card) if views is None else views)
    return caught.type


def test_a_server_that_is_absent_or_silent_is_unavailable(card):
    assert failure([free_port()], card) is EngineUnavailableError
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert failure([silent.getsockname()[1]], card, deadline=0.2) is EngineUnavailableError


@pytest.mark.parametrize("change", [{"version": "2"}, {"threshold": 0.123}])
def test_a_server_without_that_very_version_is_unavailable(triton, card, change):
    assert failure([triton.grpc], card.model_copy(update=change)) is EngineUnavailableError


def test_a_version_that_leaves_after_it_was_confirmed_is_unavailable(triton, card, monkeypatch):
    monkeypatch.setattr(TritonEngine, "_confirm_card", lambda *_: card.model)
    assert failure([triton.grpc], card.model_copy(update={"version": "2"})) is EngineUnavailableError


def test_a_refused_request_is_no_outage_though_another_server_is_down(triton, card):
    for ports in ([triton.grpc, free_port()], [free_port(), triton.grpc]):
        assert failure(ports, card, np.zeros((1, 4, 8, 8), np.uint8)) is EngineError


def test_a_paused_or_dead_backend_is_an_outage(repository, card):
    with service.triton(repository) as triton:
        (stub,) = [
            process
            for process in psutil.Process(triton.pid).children(recursive=True)
            if "stub" in process.exe() and "fvnet" in " ".join(process.cmdline())
        ]
        stub.suspend()
        assert failure([triton.grpc], card, deadline=0.3) is EngineUnavailableError
        stub.kill()
        assert failure([triton.grpc], card) is EngineUnavailableError
