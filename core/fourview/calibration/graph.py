"""Fold a scaling into an ONNX graph, so that a score stays its logit's sigmoid for Triton's clients."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format

from fourview.models.calibration import Scaling

# The base install has no onnx, so these are the few fields of onnx.proto that are needed.
# Protobuf keeps all the others as they are.
_SCHEMA = """
name: "fourview_onnx.proto"
message_type { name: "Model"
  field { name: "graph" number: 7 type_name: "Graph" } }
message_type { name: "Graph"
  field { name: "node" number: 1 label: LABEL_REPEATED type_name: "Node" }
  field { name: "initializer" number: 5 label: LABEL_REPEATED type_name: "Tensor" } }
message_type { name: "Node"
  field { name: "input" number: 1 label: LABEL_REPEATED type: TYPE_STRING }
  field { name: "output" number: 2 label: LABEL_REPEATED type: TYPE_STRING }
  field { name: "op_type" number: 4 type: TYPE_STRING } }
message_type { name: "Tensor"
  field { name: "data_type" number: 2 type: TYPE_INT32 }
  field { name: "float_data" number: 4 label: LABEL_REPEATED type: TYPE_FLOAT options { packed: true } }
  field { name: "name" number: 8 type: TYPE_STRING } }
"""
_FLOAT = 1
_LOGIT = "logit"
_SLOPE, _INTERCEPT = "fourview_calibration.slope", "fourview_calibration.intercept"
_UNSCALED, _PRODUCT = "fourview_calibration.input", "fourview_calibration.product"


def with_scaling(graph_file: bytes, scaling: Scaling) -> bytes:
    """Return the ONNX file with the scaling as its last step, in place of any earlier one."""
    model = _model_class().FromString(graph_file)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    if _SLOPE not in constants:
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = [_UNSCALED if name == _LOGIT else name for name in names]
        graph.node.add(op_type="Mul", input=[_UNSCALED, _SLOPE], output=[_PRODUCT])
        graph.node.add(op_type="Add", input=[_PRODUCT, _INTERCEPT], output=[_LOGIT])
        constants = {
            name: graph.initializer.add(name=name, data_type=_FLOAT) for name in (_SLOPE, _INTERCEPT)
        }
    constants[_SLOPE].float_data[:] = [scaling.slope]
    constants[_INTERCEPT].float_data[:] = [scaling.intercept]
    return bytes(model.SerializeToString())


@cache
def _model_class() -> Any:
    return message_factory.GetMessages([text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())])[
        "Model"
    ]
