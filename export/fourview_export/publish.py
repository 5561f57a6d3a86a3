"""Add a run to a repository as its model's next version, if it passes the gate."""

import tempfile
from pathlib import Path

import numpy as np

from fourview.card import Card, Precision
from fourview.engines.runtimes import OnnxRuntime, Runtime, available_precisions, load_runtime
from fourview.errors import FourviewError
from fourview.parity import canary
from fourview.progress import messages
from fourview.repository import CONFIG_FILE, ONNX_FILE, OUTPUTS, versions
from fourview_export.config import model_config
from fourview_export.gate import Gate
from fourview_export.graph import write_onnx
from fourview_training.predict import run_network
from fourview_training.runs import VALIDATION_FILE, Run


def publish(run: Run, repository: Path) -> Card:
    """Nothing appears in the repository until the version is whole and has passed."""
    network, model = run.network(), run.card.model
    repository.mkdir(parents=True, exist_ok=True)
    messages.print(f"Exporting {model} from {run.folder}")
    with tempfile.TemporaryDirectory(prefix=".export-", dir=repository) as scratch:
        staged = Path(scratch) / "version"
        staged.mkdir()
        write_onnx(network, run.card, staged / ONNX_FILE)
        with np.load(run.folder / VALIDATION_FILE) as saved:
            gate = Gate(lambda views: run_network(network, views)[0], saved["views"], run.card.threshold)
        precisions = _passing_precisions(gate, staged / ONNX_FILE)

        outputs = dict(zip(OUTPUTS, run_network(network, canary(run.card)), strict=True))
        number = max((int(folder.name) for folder in versions(repository, model)), default=0) + 1
        update = {
            "version": str(number),
            "precisions": precisions,
            "canary_logits": tuple(outputs["logit"][0].tolist()),
        }
        card = run.card.model_copy(update=update)
        card.save(staged)
        config = Path(scratch) / CONFIG_FILE
        config.write_text(model_config(card, {name: value.shape[1:] for name, value in outputs.items()}))
        (repository / model).mkdir(exist_ok=True)
        staged.rename(repository / model / card.version)
        config.replace(repository / model / CONFIG_FILE)
    return card


def _passing_precisions(gate: Gate, graph: Path) -> tuple[Precision, ...]:
    def passes(runtime: Runtime) -> bool:
        verdict = gate.judge(lambda views: runtime.run(views)["logit"])
        messages.print(f"  {runtime.name} {verdict}")
        return verdict.passed

    if not (passes(OnnxRuntime(graph)) and passes(load_runtime(graph, "f32"))):
        raise FourviewError("the exported model fails the parity gate in FP32, and is not published")
    if not gate.can_fail():
        messages.print("  the logits barely differ between exams, so the gate proves no lower precision")
        return ("f32",)
    return tuple(
        name for name in available_precisions() if name == "f32" or passes(load_runtime(graph, name))
    )
