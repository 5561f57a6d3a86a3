"""Find a `tritonserver`: NVIDIA's own, as in its container, or the one inside the nvidia-pytriton wheel."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np

from fourview.errors import FourviewError
from fourview.system.workload import HUGE_PAGES


@dataclass(frozen=True)
class Installation:
    root: Path  # holds bin/tritonserver and backends/
    from_wheel: bool

    def backend_directory(self, scratch: Path) -> Path:
        """Return the folder of backends. The wheel lacks ONNX Runtime's, so ours goes into `scratch`."""
        if not self.from_wheel:
            return self.root / "backends"
        folder, python = scratch / "backends", f"{sys.version_info.major}.{sys.version_info.minor}"
        shutil.copytree(self.root / "backends/python", folder / "python")  # Triton does not follow links
        shutil.copy(
            self.root / "python_backend_stubs" / python / "triton_python_backend_stub", folder / "python"
        )
        install_backend("onnx_cpu", folder / "onnxruntime")
        return folder

    def environment(self) -> dict[str, str]:
        """Return an environment in which Triton's stub loads this Python and its packages."""
        prefixes = {"PATH": [str(Path(sys.executable).parent)]}
        if self.from_wheel:
            libraries = self.root.parents[1] / "nvidia_pytriton.libs"
            prefixes["LD_LIBRARY_PATH"] = [sysconfig.get_config_var("LIBDIR"), str(libraries)]
        joined = {
            name: os.pathsep.join(filter(None, [*first, os.environ.get(name)]))
            for name, first in prefixes.items()
        }
        return HUGE_PAGES | dict(os.environ) | joined


def find_nvidia_triton() -> Installation | None:
    """Return NVIDIA's own Triton, which has the ONNX Runtime backend, if it is on PATH."""
    if binary := shutil.which("tritonserver"):
        root = Path(binary).resolve().parents[1]
        if (root / "backends/onnxruntime").is_dir():
            return Installation(root, from_wheel=False)
    return None


def find_triton() -> Installation:
    if installation := find_nvidia_triton():
        return installation
    spec = importlib.util.find_spec("pytriton")
    if spec is None or spec.origin is None:
        raise FourviewError(
            "Triton is not installed: install fourview's `triton` extra (Linux, Python 3.11 or 3.12), "
            "or use --engine in-process or --engine grpc://host:port"
        )
    if int(np.__version__.partition(".")[0]) >= 2:
        raise FourviewError("this Triton returns empty tensors with numpy 2: install 'numpy<2'")
    return Installation(Path(spec.origin).parent / "tritonserver", from_wheel=True)


def install_backend(name: str, folder: Path) -> None:
    """Copy a module of `backends` into a new folder, as the model.py that Triton loads."""
    folder.mkdir(parents=True)
    (folder / "__pycache__").touch()  # blocks the cache, whose writing would make Triton reload the model
    (folder / "model.py").write_bytes((files(__package__) / "backends" / f"{name}.py").read_bytes())
