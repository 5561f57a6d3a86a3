"""A trained network as an ONNX graph with uint8 input and a dynamic batch."""

import logging
import warnings
from pathlib import Path

import torch

from fourview.models.card import Card
from fourview.models.repository import INPUT, OUTPUTS
from fourview_training.models.network import Network

OPSET = 18


def write_onnx(network: Network, card: Card, path: Path) -> None:
    """Write the network as one ONNX file."""
    example = torch.zeros(2, *card.input_shape, dtype=torch.uint8)
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (example,),
            input_names=[INPUT],
            output_names=list(OUTPUTS),
            dynamic_shapes=({0: torch.export.Dim("batch", min=1, max=64)},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(path, external_data=False)
