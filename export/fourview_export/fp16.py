"""The FP16 graph, and a way to run its rounding on a processor that has no FP16."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_FULL, _HALF = TensorProto.FLOAT, TensorProto.FLOAT16
_TYPED_BY_ATTRIBUTE = ("Cast", "Constant", "ConstantOfShape", "Resize")

# A sum over a mammogram-sized map overflows FP16. The heads (Gemm) are cheap, and give the logit.
KEPT_IN_FP32 = ("GlobalAveragePool", "ReduceMean", "ReduceSum", "Softmax", "LayerNormalization", "Gemm")
EXACT_PREFIX = "fourview/"  # a node whose name starts so stays in FP32 too


def write_fp16(source: Path, target: Path, kept: tuple[str, ...] = KEPT_IN_FP32) -> None:
    """Write the graph in FP16, except for its inputs, its outputs and the `kept` operators.

    TensorRT's networks are strongly typed, so the precision must be in the graph.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load(source))
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == _FULL}
    floats = {
        value.name for value in (*graph.input, *graph.value_info, *graph.output) if _type(value) == _FULL
    }
    floats |= weights.keys()
    names_by_type: dict[str, dict[int, str]] = {name: {_FULL: name} for name in floats}  # of each value
    nodes = []

    def as_type(name: str, wanted: int) -> str:
        """Return the name of the value in that type, adding a cast if there is none yet."""
        if wanted not in names_by_type[name]:
            (present,), cast = names_by_type[name].values(), name if wanted == _FULL else f"{name}/f16"
            if name in weights:
                graph.initializer.append(_retyped(weights[name], np.float16, cast))
            else:
                nodes.append(helper.make_node("Cast", [present], [cast], to=wanted))
            names_by_type[name][wanted] = cast
        return names_by_type[name][wanted]

    for node in graph.node:
        is_exact = node.op_type in (*kept, *_TYPED_BY_ATTRIBUTE) or node.name.startswith(EXACT_PREFIX)
        wanted = _FULL if is_exact else _HALF
        node.input[:] = [as_type(name, wanted) if name in floats else name for name in node.input]
        for index, name in enumerate(node.output):
            if name in floats and wanted == _HALF:
                node.output[index] = f"{name}/f16"
                names_by_type[name] = {_HALF: node.output[index]}
        nodes.append(node)
    for output in graph.output:
        as_type(output.name, _FULL)
    _save(model, nodes, target)


def write_emulation(source: Path, target: Path) -> None:
    """Write an FP32 graph that rounds, and overflows, wherever the FP16 graph stores a value.

    On a CPU, ONNX Runtime computes an FP16 graph in FP32 from end to end, which would pass any gate.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load(source))
    graph = model.graph
    halves = {value.name for value in graph.value_info if _type(value) == _HALF}
    for tensor in graph.initializer:
        if tensor.data_type == _HALF:
            tensor.CopyFrom(_retyped(tensor, np.float32, tensor.name))
    nodes = []
    for node in graph.node:
        nodes.append(node)
        if node.op_type == "Cast" and node.output[0] in halves:
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
        for index, name in enumerate(node.output):
            if name in halves:
                node.output[index] = f"{name}/exact"
                nodes.append(helper.make_node("Cast", [f"{name}/exact"], [f"{name}/half"], to=_HALF))
                nodes.append(helper.make_node("Cast", [f"{name}/half"], [name], to=_FULL))
    _save(model, nodes, target)


def _type(value: onnx.ValueInfoProto) -> int:
    return int(value.type.tensor_type.elem_type)


def _retyped(tensor: TensorProto, kind: type, name: str) -> TensorProto:
    return numpy_helper.from_array(numpy_helper.to_array(tensor).astype(kind), name)


def _save(model: onnx.ModelProto, nodes: list[onnx.NodeProto], path: Path) -> None:
    graph, used = model.graph, {name for node in nodes for name in node.input}
    weights = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, weights))
    onnx.save(model, path)
