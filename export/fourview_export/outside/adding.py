"""Add an outside model to a repository, if it passes the gate and gives its authors' scores."""

import contextlib
from pathlib import Path

import numpy as np
import onnx

from fourview.engines.runtimes import OnnxRuntime, load_runtime
from fourview.errors import FourviewError
from fourview.models.card import MAX_BATCH, Card, Precision
from fourview.models.parity import CANARIES, canaries, drift, with_canaries
from fourview.models.repository import ONNX_FILE
from fourview.system.progress import messages
from fourview.triton.activation import add_version, staging_folder
from fourview.types import Array
from fourview_export.gate import ParityGate
from fourview_export.outside.check import read_check_sheet
from fourview_export.outside.description import Description
from fourview_export.outside.interface import Interface
from fourview_export.outside.loading import load_graph
from fourview_export.outside.wrapping import wrap
from fourview_export.precisions import passing_precisions, require_fp32_parity

_BATCH_PIXELS = 2**24  # a batch of large views gains no speed, and may not fit a GPU
_FEWEST_SCORES = 8  # with which a lower precision is judged


def add_outside_model(path: Path, repository: Path, shadow: bool = False, check: Path | None = None) -> Card:
    """Add the model that the TOML card at `path` describes, and return its version's card."""
    description = Description.load(path)
    card = Card(
        model=description.name,
        takes=description.takes,
        backbone=description.onnx.name,
        preprocessing=description.preprocessing,
        accepts=description.accepts,
        threshold=description.threshold,
    )
    exams = canaries(card, CANARIES)
    try:
        interface = Interface(description, load_graph(description.onnx), exams[:2])
    except FourviewError as error:
        raise FourviewError(f"{path}: {error}") from None
    sheet = read_check_sheet(check, card) if check else None

    messages.print(f"Adding {card.model} from {description.onnx}")
    with staging_folder(repository) as staged:
        onnx.save(wrap(interface, card), staged / ONNX_FILE)
        exams = sheet.exams if sheet else exams
        plain = OnnxRuntime(staged / ONNX_FILE)
        if sheet:
            logits = np.concatenate([plain.run(exam[None])["logit"] for exam in exams])
            messages.print(f"  {sheet.compare(logits)}")
        card = with_canaries(card, plain.run)
        max_batch = _max_batch(card, plain)
        gate = ParityGate(interface.logits, exams, card.threshold, max_batch)
        require_fp32_parity(gate, plain)
        require_fp32_parity(gate, load_runtime(staged, "f32"))
        precisions: list[Precision] = ["f32"]
        if sheet and len(sheet.expected) >= _FEWEST_SCORES:
            precisions = passing_precisions(gate, staged)
        else:
            messages.print(
                f"  it runs in FP32 alone: a faster precision needs --check with {_FEWEST_SCORES} scores"
            )
        measured = {"precisions": tuple(precisions), "max_batch": max_batch}
        return add_version(repository, staged, card.model_copy(update=measured), shadow)


def _max_batch(card: Card, runtime: OnnxRuntime) -> int:
    """Return how many exams the graph may be given at once. Many an export works for one alone."""
    size = min(MAX_BATCH, _BATCH_PIXELS // int(np.prod(card.input_shape)))
    if size > 1:
        with contextlib.suppress(Exception):  # ONNX Runtime has no base class for its errors
            logits: Array = runtime.run(canaries(card, 2))["logit"]
            if drift(logits, np.array(card.canary_logits[:2])) < 0.01:
                return size
    return 1
