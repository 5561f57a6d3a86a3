"""Triton follows the roles in a repository, whatever is broken in it."""

import contextlib
import os
import shutil

import psutil
import pytest
import tritonclient.grpc as grpc

from fourview.errors import EngineError, NoModelError
from fourview.models.failures import remembered_failure
from fourview.triton import supervisor, watchdog
from fourview.triton.activation import promote, roll_back
from fourview.triton.client import TritonEngine
from fourview.triton.process import Ports, free_ports
from fourview.triton.supervisor import Triton
from tests.support.commands import wait_for
from tests.support.versions import add_version


@pytest.fixture
def models(repository, tmp_path):
    return shutil.copytree(repository, tmp_path / "models", ignore=shutil.ignore_patterns("dualview"))


@contextlib.contextmanager
def served(models):
    with (
        Triton(models, Ports(*free_ports(3))) as triton,
        contextlib.closing(TritonEngine([triton.address])) as engine,
    ):
        yield triton, engine


def follow(engine, condition):
    def holds():
        with contextlib.suppress(EngineError):
            engine.refresh()
        return condition()

    wait_for(holds, 120)


def processes(name):
    return [process for process in psutil.Process().children(recursive=True) if process.name() == name]


def test_triton_starts_on_the_last_good_version(models):
    add_version(models, broken=True)
    with served(models) as (_, engine):
        engine.check()
    assert engine.cards["fvnet"].version == "1" and "version 2 fails its canary" in engine.failures[0].reason
    assert remembered_failure(models / "fvnet/2")


def test_triton_starts_with_no_model_and_takes_up_the_first(models, tmp_path):
    with served(tmp_path / "later") as (_, engine):
        with pytest.raises(NoModelError):
            engine.check()
        models.rename(tmp_path / "later")
        follow(engine, lambda: "fvnet" in engine.cards)


def test_a_shadow_comes_breaks_and_takes_over_without_a_restart(models, monkeypatch, caplog):
    monkeypatch.setattr(supervisor, "_SHADOW_PROBE_SECONDS", 4)
    shadow = add_version(models, shadow=True)
    with served(models) as (triton, engine):
        follow(engine, lambda: engine.shadows == {"fvnet": shadow})
        engine.check_version(shadow)
        with grpc.InferenceServerClient(triton.address) as client:
            assert client.get_model_metadata("fvnet").versions == ["1"]

        (stub,) = processes(watchdog.SHADOW_PROCESS)
        assert os.sched_getscheduler(stub.pid) == os.SCHED_IDLE
        stub.kill()
        engine.check()
        with pytest.raises(EngineError):
            engine.check_version(shadow)
        follow(engine, lambda: engine.shadows and set(processes(watchdog.SHADOW_PROCESS)) - {stub})
        engine.check_version(shadow)

        add_version(models, name="mine", shadow=True)
        promote(models, "mine")
        follow(engine, lambda: list(engine.cards) == ["mine"])
        roll_back(models, "mine")
        follow(engine, lambda: list(engine.cards) == ["fvnet"])
    assert "starting it again" not in caplog.text
