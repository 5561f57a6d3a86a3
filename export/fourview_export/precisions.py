"""Find the precisions in which a version passes the parity gate."""

from pathlib import Path

from fourview.engines.runtimes import OnnxRuntime, Runtime, available_precisions, has_cuda, load_runtime
from fourview.errors import FourviewError
from fourview.models.card import Precision
from fourview.models.repository import FP16_FILE, ONNX_FILE
from fourview.system.progress import messages
from fourview_export.fp16 import write_emulation, write_fp16
from fourview_export.gate import ROUNDING_SHARE, ParityGate


def require_fp32_parity(gate: ParityGate, runtime: Runtime) -> None:
    if not _passes(gate, runtime, allowed=1):
        raise FourviewError("the model fails the parity gate in FP32, and is not published")


def passing_precisions(gate: ParityGate, version: Path) -> list[Precision]:
    """Return the precisions that pass the gate, given that FP32 has. Keep the FP16 graph if it passes."""
    if not gate.can_fail():
        messages.print("  the logits barely differ between exams, so the gate proves no lower precision")
        return ["f32"]

    write_fp16(version / ONNX_FILE, version / FP16_FILE)
    candidates = dict.fromkeys([*available_precisions(), "f16"])
    passing = [name for name in candidates if name == "f32" or _passes_in(name, gate, version)]
    if "f16" not in passing:
        (version / FP16_FILE).unlink()
    return passing


def _passes_in(precision: Precision, gate: ParityGate, version: Path) -> bool:
    try:
        if precision != "f16" or has_cuda():
            return _passes(gate, load_runtime(version, precision))
        write_emulation(version / FP16_FILE, emulation := version.parent / "emulation.onnx")
        emulated = OnnxRuntime(emulation, optimized=False)
        return _passes(gate, emulated, "FP16, with its rounding emulated on the CPU,")
    except Exception as error:  # noqa: BLE001  (an outside graph may hold an operator that lacks the precision)
        messages.print(f"  {precision} does not run: {error}")
        return False


def _passes(gate: ParityGate, runtime: Runtime, name: str = "", allowed: float = ROUNDING_SHARE) -> bool:
    verdict = gate.judge(lambda views: runtime.run(views)["logit"], allowed)
    messages.print(f"  {name or runtime.name} {verdict}")
    return verdict.passed
