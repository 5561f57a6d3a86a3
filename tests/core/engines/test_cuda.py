"""onnxruntime-gpu lists its CUDA provider even where that cannot load, and then takes the CPU."""

import pytest

from fourview.engines.runtimes import available_precisions, has_cuda, import_onnxruntime, load_fastest
from tests.support.gpu import fake_nvidia_smi


@pytest.fixture
def broken_cuda(tmp_path, monkeypatch):
    """The CPU package then does the same: it makes a session without the provider."""
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: providers)
    monkeypatch.setattr(import_onnxruntime(), "preload_dlls", lambda: print("Failed to load libcublas"))
    fake_nvidia_smi(tmp_path, monkeypatch)
    has_cuda.cache_clear()
    yield
    has_cuda.cache_clear()


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_the_cpu_takes_over_and_says_so(broken_cuda, repository, caplog, capsys):
    assert load_fastest(repository / "dualview/1").name.endswith("on CPU")
    assert "f16" not in available_precisions()
    assert caplog.text.count("CUDA does not start") == 1
    printed = capsys.readouterr()
    assert printed.out == "" and "libcublas" in printed.err
