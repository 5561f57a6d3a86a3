"""Add a run to a repository as its model's next version, if it passes the gate."""

import tempfile
from pathlib import Path

import numpy as np

from fourview.engines.runtimes import OnnxRuntime, Runtime, available_precisions, has_cuda, load_runtime
from fourview.errors import FourviewError
from fourview.models.card import Card, Precision
from fourview.models.parity import CANARIES, canaries, with_canaries
from fourview.models.repository import FP16_FILE, ONNX_FILE, OUTPUTS
from fourview.system.progress import messages
from fourview.triton.activation import add_version
from fourview.types import Array
from fourview_export.fp16 import write_emulation, write_fp16
from fourview_export.gate import ROUNDING_SHARE, ParityGate, differing_outputs
from fourview_export.graph import write_onnx
from fourview_training.fitting.predict import run_network
from fourview_training.runs import VALIDATION_FILE, Run


def publish(run: Run, repository: Path, shadow: bool = False) -> Card:
    """Add the version, live or as a shadow, and return its card. It appears only once it has passed."""

    def reference(views: Array) -> dict[str, Array]:
        return dict(zip(OUTPUTS, run_network(network, views), strict=True))

    network, model = run.network(), run.card.model
    repository.mkdir(parents=True, exist_ok=True)
    messages.print(f"Exporting {model} from {run.folder}")
    with tempfile.TemporaryDirectory(prefix=".export-", dir=repository) as scratch:
        staged = Path(scratch) / "version"
        staged.mkdir()
        write_onnx(network, run.card, staged / ONNX_FILE)
        with np.load(run.folder / VALIDATION_FILE) as saved:
            gate = ParityGate(
                lambda views: run_network(network, views)[0], saved["views"], run.card.threshold
            )
        drawn = canaries(run.card, CANARIES)
        outputs = reference(drawn)
        for runtime in (OnnxRuntime(staged / ONNX_FILE), load_runtime(staged, "f32")):
            if not _passes(gate, runtime, allowed=1):
                raise FourviewError("the exported model fails the parity gate in FP32, and is not published")
            if wrong := differing_outputs(runtime.run(drawn), outputs):
                raise FourviewError(f"{runtime.name} gives a wrong {wrong[0]}; the model is not published")
        card = with_canaries(run.card, reference)
        precisions = tuple(_passing_precisions(gate, staged))
        return add_version(repository, staged, card.model_copy(update={"precisions": precisions}), shadow)


def _passes(gate: ParityGate, runtime: Runtime, name: str = "", allowed: float = ROUNDING_SHARE) -> bool:
    verdict = gate.judge(lambda views: runtime.run(views)["logit"], allowed)
    messages.print(f"  {name or runtime.name} {verdict}")
    return verdict.passed


def _passing_precisions(gate: ParityGate, version: Path) -> list[Precision]:
    """Return the precisions that pass the gate, given that FP32 has. Keep the FP16 graph if it passes."""
    if not gate.can_fail():
        messages.print("  the logits barely differ between exams, so the gate proves no lower precision")
        return ["f32"]

    write_fp16(version / ONNX_FILE, version / FP16_FILE)
    passing = [
        name for name in available_precisions() if name == "f32" or _passes(gate, load_runtime(version, name))
    ]
    if not has_cuda():
        write_emulation(version / FP16_FILE, emulation := version.parent / "emulation.onnx")
        if _passes(
            gate, OnnxRuntime(emulation, optimized=False), "FP16, with its rounding emulated on the CPU,"
        ):
            passing.append("f16")
    if "f16" not in passing:
        (version / FP16_FILE).unlink()
    return passing
