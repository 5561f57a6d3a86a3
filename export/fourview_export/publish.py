"""Add a run to a repository as its model's next version, if it passes the gate."""

from pathlib import Path

import numpy as np

from fourview.engines.runtimes import OnnxRuntime, load_runtime
from fourview.errors import FourviewError
from fourview.models.card import Card
from fourview.models.parity import CANARIES, canaries, with_canaries
from fourview.models.repository import ONNX_FILE, OUTPUTS
from fourview.system.progress import messages
from fourview.triton.activation import add_version, staging_folder
from fourview.types import Array
from fourview_export.gate import ParityGate, differing_outputs
from fourview_export.graph import write_onnx
from fourview_export.precisions import passing_precisions, require_fp32_parity
from fourview_training.fitting.predict import run_network
from fourview_training.runs import VALIDATION_FILE, Run


def publish(run: Run, repository: Path, shadow: bool = False) -> Card:
    """Add the version, live or as a shadow, and return its card. It appears only once it has passed."""

    def reference(views: Array) -> dict[str, Array]:
        return dict(zip(OUTPUTS, run_network(network, views), strict=True))

    network, model = run.network(), run.card.model
    messages.print(f"Exporting {model} from {run.folder}")
    with staging_folder(repository) as staged:
        write_onnx(network, run.card, staged / ONNX_FILE)
        with np.load(run.folder / VALIDATION_FILE) as saved:
            gate = ParityGate(
                lambda views: run_network(network, views)[0], saved["views"], run.card.threshold
            )
        drawn = canaries(run.card, CANARIES)
        outputs = reference(drawn)
        for runtime in (OnnxRuntime(staged / ONNX_FILE), load_runtime(staged, "f32")):
            require_fp32_parity(gate, runtime)
            if wrong := differing_outputs(runtime.run(drawn), outputs):
                raise FourviewError(f"{runtime.name} gives a wrong {wrong[0]}; the model is not published")
        card = with_canaries(run.card, reference)
        precisions = tuple(passing_precisions(gate, staged))
        return add_version(repository, staged, card.model_copy(update={"precisions": precisions}), shadow)
