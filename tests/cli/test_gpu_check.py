from types import SimpleNamespace

import pytest

from fourview.errors import FourviewError
from fourview.system import gpu
from fourview_cli import gpu_check
from fourview_cli.checks import run_checks
from tests.support.gpu import L4, fake_nvidia_smi, fake_package

MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"


@pytest.fixture
def gpu_install(monkeypatch):
    monkeypatch.setattr(gpu_check, "_is_installed", {"onnxruntime-gpu"}.__contains__)
    monkeypatch.setattr(gpu_check, "has_cuda", lambda: True)
    fake_libcuda(monkeypatch, status=0)


def fake_libcuda(monkeypatch, status):
    library = SimpleNamespace(cuInit=lambda _: status)
    monkeypatch.setattr(gpu, "ctypes", SimpleNamespace(CDLL=lambda _: library))


@pytest.mark.parametrize("answer", [L4, "Tesla T4, 580.65.06, 7.5", f"NVIDIA B200, 1000.1, 10.0\n{L4}"])
def test_a_gpu_that_cuda_13_supports_passes(answer, gpu_install, tmp_path, monkeypatch):
    fake_nvidia_smi(tmp_path, monkeypatch, answer)
    assert gpu_check.check_gpu().startswith(answer.partition(",")[0])


@pytest.mark.parametrize(
    ("answer", "status", "message"),
    [
        ("NVIDIA L4, 575.57.08, 8.9", 0, "575.57.08: CUDA 13 needs driver 580"),
        ("Tesla V100-SXM2-16GB, 580.95.05, 7.0", 0, "needs compute capability 7.5"),
        ("NVIDIA L4, 580.95.05, [N/A]", 0, "no usable GPU: NVIDIA L4"),
        (MISMATCH, 18, MISMATCH),
        ("No devices were found", 6, "No devices were found"),
    ],
)
def test_an_unusable_gpu_is_explained(answer, status, message, gpu_install, tmp_path, monkeypatch):
    fake_nvidia_smi(tmp_path, monkeypatch, answer, status)
    with pytest.raises(FourviewError, match=message):
        gpu_check.check_gpu()


def test_a_gpu_that_is_listed_but_does_not_start_fails(gpu_install, tmp_path, monkeypatch):
    fake_nvidia_smi(tmp_path, monkeypatch)
    monkeypatch.setattr(gpu_check, "has_cuda", lambda: False)
    with pytest.raises(FourviewError, match="ONNX Runtime cannot use it"):
        gpu_check.check_gpu()
    fake_libcuda(monkeypatch, status=999)
    with pytest.raises(FourviewError, match="cuInit gives error 999"):
        gpu_check.check_gpu()


def test_doctor_passes_an_unused_gpu_and_finds_two_onnxruntimes(tmp_path, monkeypatch):
    def finding():
        return next(found for found in run_checks({"state": tmp_path}) if found.subject == "gpu")

    fake_nvidia_smi(tmp_path, monkeypatch)
    assert finding().remedy is None and "not used" in finding().detail
    fake_package(tmp_path, monkeypatch, "onnxruntime-gpu")
    assert finding().remedy and "overwrite each other" in finding().detail
