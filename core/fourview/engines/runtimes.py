"""Run an exported model: on onnxruntime-gpu, else on OpenVINO, else on ONNX Runtime's CPU provider."""

import importlib.util
import logging
import os
import sys
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from fourview.engines.openvino_cpu import OpenVino, import_openvino
from fourview.errors import BadVersionError, EngineError
from fourview.models.card import Card, Precision
from fourview.models.parity import check_model
from fourview.models.repository import FP16_FILE, INPUT, ONNX_FILE
from fourview.system.gpu import has_nvidia_driver
from fourview.system.workload import Workload
from fourview.types import Array

log = logging.getLogger(__name__)

_CUDA = "CUDAExecutionProvider"


class Runtime(Protocol):
    """One loaded model."""

    name: str  # the library, precision and device, such as "OpenVINO bf16 on CPU"

    def run(self, views: Array) -> dict[str, Array]: ...


class OnnxRuntime:
    def __init__(
        self, model: Path, on_gpu: bool = False, optimized: bool = True, workload: Workload | None = None
    ) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4  # its errors are raised as well
        if workload:
            options.intra_op_num_threads = workload.threads
        if not optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        precision = "f16" if model.name == FP16_FILE else "f32"
        self.name = f"ONNX Runtime {precision} on {'GPU' if on_gpu else 'CPU'}"
        providers: list[object] = ["CPUExecutionProvider"]
        if on_gpu:
            providers.insert(0, (_CUDA, {"use_tf32": 0}))
        # Unless it is stopped in both these ways, ONNX Runtime moves to the CPU when CUDA fails.
        self._session = onnxruntime.InferenceSession(
            model, options, providers=providers, enable_fallback=False
        )
        if on_gpu and _CUDA not in self._session.get_providers():
            raise EngineError("ONNX Runtime cannot load its CUDA provider")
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


@cache
def has_cuda() -> bool:
    """Return whether onnxruntime-gpu is installed and CUDA really starts. Warn if it should, but does not."""
    if not (has_nvidia_driver() and _CUDA in import_onnxruntime().get_available_providers()):
        return False
    with redirect_stdout(sys.stderr):
        import_onnxruntime().preload_dlls()  # CUDA's libraries from pip are on no search path
    from onnxruntime.datasets import get_example

    try:
        OnnxRuntime(Path(get_example("sigmoid.onnx")), on_gpu=True)
    except Exception as error:  # noqa: BLE001  (ONNX Runtime has no base class for its errors)
        log.warning("CUDA does not start, so the models run on the CPU: %s", error)
        return False
    return True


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
