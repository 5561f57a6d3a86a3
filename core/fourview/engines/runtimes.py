"""Run an exported model: on onnxruntime-gpu, else on OpenVINO, else on ONNX Runtime's CPU provider."""

import importlib.util
import logging
import os
import shutil
from pathlib import Path
from typing import Any, Protocol

from fourview.engines.openvino_cpu import OpenVino, import_openvino
from fourview.errors import BadVersionError, EngineError
from fourview.models.card import Card, Precision
from fourview.models.parity import check_model
from fourview.models.repository import FP16_FILE, INPUT, ONNX_FILE
from fourview.system.workload import Workload
from fourview.types import Array

log = logging.getLogger(__name__)


class Runtime(Protocol):
    """One loaded model."""

    name: str

    def run(self, views: Array) -> dict[str, Array]: ...


class OnnxRuntime:
    def __init__(
        self, model: Path, on_gpu: bool = False, optimized: bool = True, workload: Workload | None = None
    ) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if workload:
            options.intra_op_num_threads = workload.threads
        if not optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.name = "ONNX Runtime f16" if model.name == FP16_FILE else "ONNX Runtime f32"
        providers: list[object] = ["CPUExecutionProvider"]
        if on_gpu:
            self.name += " on the GPU"
            providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0}))
        self._session = onnxruntime.InferenceSession(model, options, providers=providers)
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, views: Array) -> dict[str, Array]:
        return dict(zip(self._outputs, self._session.run(None, {INPUT: views}), strict=True))


def load_fastest(version: Path, workload: Workload | None = None) -> Runtime:
    """Load the fastest precision that passed the parity gate and that gives the canary's logits here."""
    card = Card.load(version)
    for precision in available_precisions():
        if precision != "f32" and precision in card.precisions:
            try:
                return _checked(load_runtime(version, precision, workload), card)
            except EngineError as error:
                log.warning("not using %s: %s", precision, error)
    return _checked(load_runtime(version, "f32", workload), card)


def load_runtime(version: Path, precision: Precision, workload: Workload | None = None) -> Runtime:
    """Load the version in that precision, without checking its canary."""
    model = version / (FP16_FILE if precision == "f16" else ONNX_FILE)
    try:
        if _has_openvino() and not has_cuda():
            return OpenVino(model, precision, workload or Workload())
        return OnnxRuntime(model, has_cuda(), workload=workload)
    except Exception as error:  # neither library has a base class for its errors
        kind = BadVersionError if _is_invalid(model) else EngineError
        raise kind(f"cannot load {model}: {' '.join(str(error).split())}") from error


def available_precisions() -> list[Precision]:
    """Return the precisions that this machine runs natively, fastest first."""
    if has_cuda():
        return ["f16", "f32"]
    if _has_openvino() and "BF16" in import_openvino().Core().get_property(
        "CPU", "OPTIMIZATION_CAPABILITIES"
    ):
        return ["bf16", "f32"]
    return ["f32"]


def has_cuda() -> bool:
    """Return whether there is an NVIDIA driver, and onnxruntime-gpu to use it."""
    return (
        bool(shutil.which("nvidia-smi"))
        and "CUDAExecutionProvider" in import_onnxruntime().get_available_providers()
    )


def import_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _has_openvino() -> bool:
    return importlib.util.find_spec("openvino") is not None


def _is_invalid(model: Path) -> bool:
    """Return whether the file is no sound graph. Any other failure to load it may be the machine's."""
    faults = import_onnxruntime().capi.onnxruntime_pybind11_state
    try:
        model.open("rb").close()
        OnnxRuntime(model, optimized=False)
    except Exception as error:  # noqa: BLE001  (ONNX Runtime has no base class for its errors)
        return isinstance(error, faults.InvalidProtobuf | faults.InvalidGraph | faults.InvalidArgument)
    return False


def _checked(runtime: Runtime, card: Card) -> Runtime:
    try:
        check_model(card, lambda views: runtime.run(views)["logit"])
    except EngineError:
        raise
    except Exception as error:  # neither library has a base class for its errors
        raise EngineError(f"cannot run {card.model} version {card.version}: {error}") from error
    return runtime
