"""Triton's `config.pbtxt`, made through Triton's own protobuf."""

from collections.abc import Mapping, Sequence

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb

from fourview.card import Card
from fourview.repository import INPUT, MAX_BATCH


def model_config(card: Card, output_shapes: Mapping[str, Sequence[int]]) -> str:
    """The card rides along as a parameter, so that a client needs no access to the repository."""
    config = pb.ModelConfig(name=card.model, platform="onnxruntime_onnx", max_batch_size=MAX_BATCH)
    config.input.add(name=INPUT, data_type=pb.TYPE_UINT8, dims=card.input_shape)
    for name, shape in output_shapes.items():
        config.output.add(name=name, data_type=pb.TYPE_FP32, dims=shape)
    config.version_policy.specific.versions.append(int(card.version))
    config.dynamic_batching.SetInParent()
    config.instance_group.add(count=1)
    config.parameters["card"].string_value = card.model_dump_json()
    return str(text_format.MessageToString(config, use_short_repeated_primitives=True))
