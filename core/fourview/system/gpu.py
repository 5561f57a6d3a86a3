"""Find this machine's NVIDIA GPU, and say whether CUDA 13 can use it."""

import ctypes
import shutil
import subprocess
from dataclasses import dataclass

from fourview.errors import FourviewError

# CUDA 13's minimums. The pinned onnxruntime-gpu and NVIDIA's Triton image are both built on it.
MIN_DRIVER = 580
MIN_COMPUTE_CAPABILITY = 7.5

_ANSWER_SECONDS = 30


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    compute_capability: float

    def __str__(self) -> str:
        return f"{self.name}, compute capability {self.compute_capability}, driver {self.driver}"

    def require_cuda_13(self) -> None:
        """Raise FourviewError if the GPU or its driver is too old for CUDA 13."""
        if self.compute_capability < MIN_COMPUTE_CAPABILITY:
            raise FourviewError(f"{self}: CUDA 13 needs compute capability {MIN_COMPUTE_CAPABILITY} or more")
        if int(self.driver.partition(".")[0]) < MIN_DRIVER:
            raise FourviewError(f"{self}: CUDA 13 needs driver {MIN_DRIVER} or later")


def has_nvidia_driver() -> bool:
    """Return whether NVIDIA's driver is installed, working or not."""
    return shutil.which("nvidia-smi") is not None


def start_cuda() -> None:
    """Raise FourviewError unless the driver starts CUDA. `nvidia-smi` can answer where it does not."""
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError as error:
        raise FourviewError(f"CUDA does not start: {error}") from None
    if status != 0:
        raise FourviewError(f"CUDA does not start: cuInit gives error {status}")


def first_gpu() -> Gpu:
    """Return the first GPU that the driver lists, or raise FourviewError with its reason for listing none."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_ANSWER_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FourviewError(f"nvidia-smi gives no answer: {error}") from None
    try:
        answer.check_returncode()
        name, driver, capability = answer.stdout.partition("\n")[0].rsplit(", ", 2)
        return Gpu(name, driver, float(capability))
    except (subprocess.CalledProcessError, ValueError):
        said = " ".join((answer.stdout + answer.stderr).split())
        raise FourviewError(f"nvidia-smi lists no usable GPU: {said}") from None
