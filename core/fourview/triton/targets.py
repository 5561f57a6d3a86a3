"""The forms in which this machine could serve a version, and the trial that each must pass."""

import importlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fourview.errors import FourviewError
from fourview.models.card import CARD_FILE, Card
from fourview.models.engine import Engine
from fourview.models.parity import canaries, check_canaries
from fourview.models.repository import FP16_FILE, ONNX_FILE, PLAN_FILE, open_version
from fourview.system.gpu import first_gpu, has_nvidia_driver
from fourview.triton.config import onnx_config, plan_config, write_config
from fourview.triton.installation import find_triton
from fourview.triton.placement import place_on_nvidia_backend, place_on_our_backend
from fourview.triton.process import Ports, TritonProcess, free_ports
from fourview.triton.tensorrt_plans import cached_plan

Form = Literal["tensorrt-fp16", "onnx-fp16", "onnx-fp32", "onnx"]  # the last alone needs no GPU
_RUNTIMES: dict[Form, str] = {
    "tensorrt-fp16": "TensorRT f16",
    "onnx-fp16": "ONNX Runtime f16",
    "onnx-fp32": "ONNX Runtime f32",
    "onnx": "ONNX Runtime f32",
}


@dataclass(frozen=True)
class Target:
    """A version of a model in one form."""

    form: Form
    version: Path
    plan_cache: Path

    def copy_into(self, repository: Path, name: str = "") -> Card:
        """Copy the version into a repository that Triton may be watching, and make it the active one.

        Triton knows it by `name`, or else by its model's.
        """
        card = open_version(self.version)
        name = name or card.model
        with tempfile.TemporaryDirectory(dir=repository.parent) as scratch:
            model, folder = Path(scratch) / name, repository / name
            (model / card.version).mkdir(parents=True)
            for file_name, source in {CARD_FILE: self.version / CARD_FILE, **self._files()}.items():
                shutil.copyfile(source, model / card.version / file_name)
            config = self._config(card)
            config.name = name
            if folder.exists():
                shutil.rmtree(folder / card.version, ignore_errors=True)
                (model / card.version).rename(folder / card.version)
                write_config(config, folder)
            else:
                write_config(config, model)
                model.rename(folder)
        return card

    @contextmanager
    def trial(self) -> Iterator[Engine]:
        """Yield a Triton of its own, once the target has passed the canaries in small and full batches."""
        with tempfile.TemporaryDirectory() as scratch:
            (repository := Path(scratch) / "models").mkdir()
            card = self.copy_into(repository)
            with TritonProcess(repository, Ports(*free_ports(3))) as triton:
                for size in (2, 3, card.max_batch):
                    check_canaries(
                        card, triton.engine.infer(card, canaries(card, size, first=size)).logit, first=size
                    )
                yield triton.engine

    def _config(self, card: Card) -> Any:
        config = plan_config(card) if self.form == "tensorrt-fp16" else onnx_config(card)
        if find_triton().from_wheel:
            place_on_our_backend(config)
        else:
            place_on_nvidia_backend(config, _RUNTIMES[self.form], on_gpu=self.form != "onnx")
        return config

    def _files(self) -> dict[str, Path]:
        """Return the files that this form needs, by the names that Triton expects."""
        if self.form == "tensorrt-fp16":
            try:
                tensorrt = importlib.import_module("tensorrt")
            except ImportError:
                raise FourviewError("the tensorrt package is not installed") from None
            gpu = first_gpu()
            gpu_type = f"{gpu.name}, {gpu.compute_capability}"
            graph, max_batch = self.version / FP16_FILE, Card.load(self.version).max_batch
            return {PLAN_FILE: cached_plan(graph, self.plan_cache, gpu_type, tensorrt, max_batch)}
        if self.form == "onnx-fp16":
            return {ONNX_FILE: self.version / FP16_FILE}
        return {path.name: path for path in self.version.glob("*.onnx")}  # our own backend picks among them


def targets(version: Path, plan_cache: Path) -> list[Target]:
    """Return the forms in which this machine could serve the version, fastest first."""
    forms: list[Form] = []
    if has_nvidia_driver() and not find_triton().from_wheel:
        if "f16" in Card.load(version).precisions:
            forms += ["tensorrt-fp16", "onnx-fp16"]
        forms.append("onnx-fp32")
    forms.append("onnx")
    return [Target(form, version, plan_cache) for form in forms]
