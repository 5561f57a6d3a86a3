"""What runs a model, and what is said of it, where `nvidia-smi` answers but CUDA cannot start."""

from types import SimpleNamespace

import pytest
import tensorrt_rtx

from fourview.engines.runtimes import load_fastest
from fourview.errors import FourviewError
from fourview.models.repository import ONNX_FILE
from fourview.triton import installation
from fourview.triton.targets import targets
from fourview.triton.tensorrt_plans import cached_plan
from tests.support import service
from tests.support.commands import fourview
from tests.support.gpu import fake_nvidia_smi
from tests.support.phantoms import exam


@pytest.fixture
def nvidia_triton(tmp_path, monkeypatch):
    """The wheel's real server, passed off as NVIDIA's on a machine with a GPU."""
    wheel = installation.find_triton()
    stand_in = SimpleNamespace(
        root=wheel.root,
        from_wheel=False,
        backend_directory=wheel.backend_directory,
        environment=wheel.environment,
    )
    monkeypatch.setattr(installation, "find_nvidia_triton", lambda: stand_in)
    fake_nvidia_smi(tmp_path, monkeypatch)


def test_a_gpu_form_never_runs_on_the_cpu(nvidia_triton, repository, tmp_path, caplog):
    *_, on_gpu, on_cpu = targets(repository / "dualview/1", tmp_path)
    assert on_gpu.form == "onnx-fp32"
    with pytest.raises(FourviewError, match="did not start"), on_gpu.trial():
        pass
    assert "KIND_GPU but no GPUs are available" in caplog.text and "CUDA driver version" in caplog.text
    with on_cpu.trial() as engine:
        assert engine.runtime(engine.cards["dualview"]) == "ONNX Runtime f32 on CPU"


def test_a_tensorrt_that_cannot_start_cuda_is_an_ordinary_error(repository, tmp_path, monkeypatch):
    def builder(_):
        raise TypeError("pybind11::init(): factory function returned nullptr")

    monkeypatch.setattr(tensorrt_rtx, "Builder", builder)
    with pytest.raises(FourviewError, match="cannot start CUDA"):
        cached_plan(repository / "dualview/1" / ONNX_FILE, tmp_path, "a GPU", tensorrt_rtx)


def test_results_status_and_targets_name_what_ran(repository, tmp_path):
    ran = load_fastest(repository / "fvnet/1").name
    with service.Service(tmp_path, repository) as running:
        study = running.wait(running.send(*exam().values()), status="scored")
        assert study["breasts"]["L"]["runtime"] == ran
        assert running.http.get("/api/status").json()["runtimes"]["fvnet"] == ran
        assert ran in running.http.get("/status").text
    assert ran in fourview("targets", "--repository", repository, "--rounds", 1).stdout
