"""A model repository that needs no training: its graph is a hand-made detector of the phantoms' lesions.

A lesion is a bright disc, so the darkest point of a small ring inside it is still brighter than the
brightest point of a larger ring around it. That difference is the contrast, and a breast's logit rises
with the highest contrast in its two views.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fourview.engines.runtimes import OnnxRuntime
from fourview.models.card import Card
from fourview.models.parity import with_canaries
from fourview.models.repository import INPUT, ONNX_FILE, OUTPUTS
from fourview.models.scoring import sigmoid
from fourview.pixels.settings import Preprocessing
from fourview.triton.activation import add_version

# With no CLAHE and no truncation, a lesion keeps its contrast.
PREPROCESSING = Preprocessing(height=96, width=64, clahe_clip=0, percentiles=(0, 100))

_INNER_RADIUS, _OUTER_RADIUS, _RING_POINTS = 2, 6, 16
_LESION_CONTRAST = 29  # in grey levels; clean phantoms stay under 24, and lesions reach 35 or more
_CONTRAST_PER_LOGIT = 8
_HEAT_CELL = 4  # in the view's pixels


def write_repository(folder):
    """Write version 1 of `fvnet` and of `dualview` into `folder`, and return the folder."""
    for model, takes in (("fvnet", "exam"), ("dualview", "breast")):
        card = Card(
            model=model,
            takes=takes,
            features_by_view=takes == "breast",
            backbone="fixed",
            preprocessing=PREPROCESSING,
            demo=True,
            sources=("phantom",),
            threshold=0.5,
            score_percentiles=sigmoid(np.linspace(-5, 10, 101)).round(6).tolist(),
            precisions=("f32",),
        )
        (graphs := folder / ".graphs").mkdir(parents=True)
        onnx.save(detector(*card.input_shape), graphs / ONNX_FILE)
        add_version(folder, graphs, with_canaries(card, OnnxRuntime(graphs / ONNX_FILE).run))
    return folder


def detector(views, height, width):
    """Return the ONNX model. A view's two features are its highest contrast and its brightness."""
    nodes, constants = [], []

    def constant(value, dtype=np.float32):
        constants.append(numpy_helper.from_array(np.array(value, dtype), f"constant{len(constants)}"))
        return constants[-1].name

    def node(kind, *inputs, output=None, **attributes):
        nodes.append(helper.make_node(kind, inputs, [output or f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def integers(*values):
        return constant(values, np.int64)

    shapes = {
        "logit": (views // 2,),
        "heatmap": (views, height // _HEAT_CELL, width // _HEAT_CELL),
        "features": (views // 2, 4),
    }
    grey = node("Reshape", node("Cast", INPUT, to=TensorProto.FLOAT), integers(-1, 1, height, width))
    padded = node("Pad", grey, integers(*[0, 0, _OUTER_RADIUS, _OUTER_RADIUS] * 2), mode="edge")
    inside = node("ReduceMin", node("Conv", padded, constant(_ring(_INNER_RADIUS))), integers(1))
    around = node("ReduceMax", node("Conv", padded, constant(_ring(_OUTER_RADIUS))), integers(1))
    excess = node("Sub", node("Sub", inside, around), constant(_LESION_CONTRAST))
    contrast = node("Div", excess, constant(_CONTRAST_PER_LOGIT))

    cells = node("MaxPool", contrast, kernel_shape=[_HEAT_CELL] * 2, strides=[_HEAT_CELL] * 2)
    node("Reshape", node("Sigmoid", cells), integers(-1, *shapes["heatmap"]), output="heatmap")

    # Contrast comes in whole grey levels. A little of the brightness keeps different images from tying.
    peak = node("GlobalMaxPool", contrast)
    brightness = node("Div", node("Sub", node("GlobalAveragePool", grey), constant(100)), constant(1000))
    features = node("Concat", peak, brightness, axis=1)
    node("Reshape", features, integers(-1, *shapes["features"]), output="features")
    by_breast = node("Reshape", node("Add", peak, brightness), integers(-1, views // 2, 2))
    node("ReduceMax", by_breast, integers(2), keepdims=0, output="logit")

    graph = helper.make_graph(
        nodes,
        "detector",
        [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", views, height, width])],
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", *shapes[n]]) for n in OUTPUTS],
        constants,
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])


def _ring(radius):
    """Return convolution kernels that each pick one point of a ring."""
    angles = np.linspace(0, 2 * np.pi, _RING_POINTS, endpoint=False)
    rows, columns = _OUTER_RADIUS + np.rint(radius * np.array([np.sin(angles), np.cos(angles)])).astype(int)
    kernels = np.zeros((_RING_POINTS, 1, 2 * _OUTER_RADIUS + 1, 2 * _OUTER_RADIUS + 1))
    kernels[range(_RING_POINTS), 0, rows, columns] = 1
    return kernels
