"""The `tritonserver` binary inside the nvidia-pytriton wheel, and what it needs to run."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from importlib.resources import files
from pathlib import Path

import numpy as np

from fourview.errors import FourviewError


def find_triton() -> Path:
    """The folder that holds `bin/tritonserver`."""
    spec = importlib.util.find_spec("pytriton")
    if spec is None or spec.origin is None:
        raise FourviewError(
            "Triton is not installed: install fourview's `triton` extra (Linux, Python 3.11 or 3.12), "
            "or use --engine in-process or --engine grpc://host:port"
        )
    if int(np.__version__.partition(".")[0]) >= 2:
        raise FourviewError("this Triton returns empty tensors with numpy 2: install 'numpy<2'")
    return Path(spec.origin).parent / "tritonserver"


def lay_out_backends(folder: Path) -> None:
    """Copies, since Triton does not follow links. Our module stands in for the ONNX Runtime backend."""
    triton = find_triton()
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    shutil.copytree(triton / "backends" / "python", folder / "python")
    shutil.copy(triton / "python_backend_stubs" / python / "triton_python_backend_stub", folder / "python")
    (folder / "onnxruntime").mkdir()
    (folder / "onnxruntime" / "model.py").write_bytes(
        (files(__package__) / "backends/onnx_cpu.py").read_bytes()
    )


def environment() -> dict[str, str]:
    """Makes Triton's stub load this Python and its packages, not the system's."""
    libraries = [sysconfig.get_config_var("LIBDIR"), str(find_triton().parents[1] / "nvidia_pytriton.libs")]
    ahead = {"PATH": [str(Path(sys.executable).parent)], "LD_LIBRARY_PATH": libraries}
    return dict(os.environ) | {
        name: os.pathsep.join(filter(None, [*folders, os.environ.get(name)]))
        for name, folders in ahead.items()
    }
