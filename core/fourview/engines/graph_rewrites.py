"""Rewrite an OpenVINO graph of fixed shape, so that a CPU gets the same answer with less work."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import openvino
import openvino.opset13 as ops

# A quartic whose eighth power stands for exp(a). Fitted so that SiLU is within 1e-5 everywhere.
_EIGHTH_ROOT_OF_EXP = (1.50403958e-05, 2.98993574e-04, 7.86692061e-03, 1.24964415e-01, 1.0)
_SMALLEST_MAP = 1_000_000  # values; less is not worth the time that it takes to compile


def transpose_weights(graph: Any) -> None:
    """Give each matrix that is used untransposed a transposed copy of its own.

    FV-Net uses its output projection both ways, and OpenVINO 2026.5 then gets one of the products wrong.
    """
    for product in _nodes(graph, "MatMul"):
        rows, weights = product.input_values()
        attributes, node = product.get_attributes(), weights.get_node()
        if node.get_type_name() == "Constant" and len(node.shape) == 2 and not attributes["transpose_b"]:
            copy = ops.constant(node.get_data().T.copy())
            product.output(0).replace(ops.matmul(rows, copy, attributes["transpose_a"], True).output(0))


def fold_squeeze_excite(graph: Any) -> None:
    """Scale a convolution's weights by a squeeze-excite gate, instead of the far larger map."""
    for convolution in _nodes(graph, "Convolution"):
        gated, weights = convolution.input_values()
        if gated.get_node().get_type_name() == "Multiply":
            maps, gate = gated.get_node().input_values()
            if maps.shape == gated.shape and list(gate.shape) == [1, weights.shape[1], 1, 1]:
                convolution.set_arguments([maps, ops.multiply(weights, gate).output(0)])


def approximate_silu(graph: Any) -> None:
    """Replace SiLU on large maps with a cheaper form.

    x sigmoid(x) is relu(x) - |x| / (1 + exp |x|), where a rough exp will do, since that term is small.
    """
    for product in _nodes(graph, "Multiply"):
        x, factor = product.input_values()
        sigmoid = factor.get_node()
        if (
            sigmoid.get_type_name() == "Sigmoid"
            and sigmoid.input_value(0) == x
            and math.prod(x.shape) >= _SMALLEST_MAP
        ):
            size, (power, *coefficients) = ops.abs(x), map(_scalar, _EIGHTH_ROOT_OF_EXP)
            for coefficient in coefficients:
                power = power * size + coefficient
            for _ in range(3):
                power = power * power
            product.output(0).replace((ops.relu(x) - size / (power + _scalar(1))).output(0))


def detach_branches(graph: Any, share: float = 1) -> list[Any]:
    """Cut two backbones that share no convolution out of the graph, and return them as graphs.

    Each takes at most `share` of its backbone's convolutions. Their feature maps become inputs of `graph`.
    """
    (views,) = graph.get_parameters()
    convolutions: dict[Any, set[Any]] = {}  # those that each node depends on
    cut_points: dict[Any, list[Any]] = {}  # in order, the nodes that every path from those goes through

    def cut(end: Any) -> Any:
        """Return the node that ends the branch. A transformer, with its one convolution, goes whole."""
        most = share * len(convolutions[end])
        return next((point for point in reversed(cut_points[end]) if len(convolutions[point]) <= most), end)

    for node in graph.get_ordered_ops():
        sources = [value.get_node() for value in node.input_values()]
        before = [convolutions[source] for source in sources]
        if (
            node.get_type_name() == "Concat"
            and len(before) == 2
            and all(before)
            and not before[0] & before[1]
        ):
            return [_detach(graph, views, cut(end).output(0)) for end in sources]
        convolutions[node] = set().union(*before)
        if node.get_type_name() == "Convolution":
            convolutions[node].add(node)
        first, *others = [cut_points[source] for source in sources if convolutions[source]] or [[]]
        shared = set(first).intersection(*others)
        cut_points[node] = [*(point for point in first if point in shared), node]
    return []


def copy_heads(graph: Any) -> Any:
    """Return a copy of the part of the graph from the features to the logits."""
    copy = graph.clone()
    features = copy.output("features").get_node().input_value(0)
    given = ops.parameter(features.shape, features.element_type)
    features.replace(given.output(0))
    return openvino.Model([copy.output("logit").get_node()], [given])


def share_weights(first: Any, second: Any) -> bool:
    """Return whether two branches have the same weights, and so differ only in the views they take."""
    ours, theirs = (
        [node.get_data() for node in _nodes(branch, "Constant") if node.get_element_type().is_real()]
        for branch in (first, second)
    )
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def _detach(graph: Any, views: Any, end: Any) -> Any:
    branch = openvino.Model([ops.result(end)], [views]).clone()
    maps = ops.parameter(end.shape, end.element_type)
    end.replace(maps.output(0))
    graph.add_parameters([maps])
    return branch


def _nodes(graph: Any, kind: str) -> Iterator[Any]:
    return (node for node in graph.get_ordered_ops() if node.get_type_name() == kind)


def _scalar(value: float) -> Any:
    return ops.constant(np.float32(value))
