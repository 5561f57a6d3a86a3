"""Triton's `config.pbtxt`, made through Triton's own protobuf."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from pydantic import TypeAdapter
from tritonclient.grpc import model_config_pb2 as pb

from fourview.models.card import STUDY_MODEL, Card
from fourview.models.failures import Failure
from fourview.models.repository import CONFIG_FILE, INPUT
from fourview.system.atomic_files import write_atomically

STUDY_INPUT, STUDY_OUTPUT = "dicom", "result"
SHADOW_SUFFIX = ".shadow"  # a shadow is a Triton model of its own, out of reach of live requests
FAILURES = TypeAdapter(tuple[Failure, ...])


def onnx_config(card: Card) -> Any:
    """Return an ONNX graph's config. It holds the card, so that a client needs no repository."""
    config = pb.ModelConfig(name=card.model, platform="onnxruntime_onnx", max_batch_size=card.max_batch)
    data_type = pb.TYPE_UINT8 if card.preprocessing.bits == 8 else pb.TYPE_FP32
    config.input.add(name=INPUT, data_type=data_type, dims=card.input_shape)
    for name, shape in card.output_shapes.items():
        config.output.add(name=name, data_type=pb.TYPE_FP32, dims=shape)
    config.version_policy.specific.versions.append(int(card.version))
    config.dynamic_batching.SetInParent()
    config.instance_group.add(count=1)
    warm_up = config.model_warmup.add(name="zeros", batch_size=1).inputs[INPUT]
    warm_up.MergeFrom(pb.ModelWarmup.Input(data_type=data_type, dims=card.input_shape, zero_data=True))
    config.parameters["card"].string_value = card.to_json()
    return config


def plan_config(card: Card) -> Any:
    """Return a TensorRT plan's config."""
    config = onnx_config(card)
    config.platform = "tensorrt_plan"
    config.optimization.cuda.graphs = True
    for size in range(1, card.max_batch + 1):  # unlisted sizes would get no CUDA graph
        config.optimization.cuda.graph_spec.add(batch_size=size).input[INPUT].dim.extend(card.input_shape)
    return config


def study_config(failures: Sequence[Failure] = ()) -> Any:
    """Return the config of the `study` model, which takes DICOM files. It tells clients of any failures."""
    config = pb.ModelConfig(name=STUDY_MODEL, backend="python")
    config.input.add(name=STUDY_INPUT, data_type=pb.TYPE_STRING, dims=[-1])
    config.output.add(name=STUDY_OUTPUT, data_type=pb.TYPE_STRING, dims=[1])
    config.instance_group.add(count=1, kind=pb.ModelInstanceGroup.KIND_CPU)
    if failures:
        config.parameters["failures"].string_value = FAILURES.dump_json(tuple(failures)).decode()
    return config


def write_config(config: Any, model_folder: Path) -> None:
    """Write the config atomically, since this is the step that changes the version in service."""
    text = text_format.MessageToString(config, use_short_repeated_primitives=True)
    write_atomically(model_folder / CONFIG_FILE, text)
