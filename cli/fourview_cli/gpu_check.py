"""The check of the GPU in `fourview doctor`."""

from importlib.metadata import distributions

from fourview.engines.runtimes import has_cuda
from fourview.errors import FourviewError
from fourview.system.gpu import first_gpu, has_nvidia_driver, start_cuda
from fourview.triton.installation import find_nvidia_triton


def expects_gpu() -> bool:
    """Return whether this machine has been set up to run models on a GPU."""
    return _is_installed("onnxruntime-gpu") or (has_nvidia_driver() and find_nvidia_triton() is not None)


def check_gpu() -> str:
    """Return the GPU's description, or raise FourviewError if the installed software cannot use it."""
    if not expects_gpu():
        return "not used, since onnxruntime-gpu is not installed; see docs/deployment.md"
    gpu = first_gpu()
    gpu.require_cuda_13()
    if _is_installed("onnxruntime-gpu") and _is_installed("onnxruntime"):
        raise FourviewError("onnxruntime and onnxruntime-gpu are both installed, and overwrite each other")
    start_cuda()
    if _is_installed("onnxruntime-gpu") and not has_cuda():
        raise FourviewError(f"{gpu}: ONNX Runtime cannot use it")
    return str(gpu)


def _is_installed(package: str) -> bool:
    return bool(list(distributions(name=package)))
