"""Triton's `config.pbtxt`, made through Triton's own protobuf."""

from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb

from fourview.models.card import Card
from fourview.models.repository import CONFIG_FILE, INPUT, MAX_BATCH

STUDY_MODEL, STUDY_INPUT, STUDY_OUTPUT = "study", "dicom", "result"


def onnx_config(card: Card) -> Any:
    """Return an ONNX graph's config. It holds the card, so that a client needs no repository."""
    config = pb.ModelConfig(name=card.model, platform="onnxruntime_onnx", max_batch_size=MAX_BATCH)
    config.input.add(name=INPUT, data_type=pb.TYPE_UINT8, dims=card.input_shape)
    for name, shape in card.output_shapes.items():
        config.output.add(name=name, data_type=pb.TYPE_FP32, dims=shape)
    config.version_policy.specific.versions.append(int(card.version))
    config.dynamic_batching.SetInParent()
    config.instance_group.add(count=1)
    warm_up = config.model_warmup.add(name="zeros", batch_size=1).inputs[INPUT]
    warm_up.MergeFrom(pb.ModelWarmup.Input(data_type=pb.TYPE_UINT8, dims=card.input_shape, zero_data=True))
    config.parameters["card"].string_value = card.model_dump_json()
    return config


def plan_config(card: Card) -> Any:
    """Return a TensorRT plan's config."""
    config = onnx_config(card)
    config.platform = "tensorrt_plan"
    config.optimization.cuda.graphs = True
    for size in range(1, MAX_BATCH + 1):  # unlisted sizes would get no CUDA graph
        config.optimization.cuda.graph_spec.add(batch_size=size).input[INPUT].dim.extend(card.input_shape)
    return config


def study_config() -> Any:
    """Return the config of the `study` model, which takes DICOM files."""
    config = pb.ModelConfig(name=STUDY_MODEL, backend="python")
    config.input.add(name=STUDY_INPUT, data_type=pb.TYPE_STRING, dims=[-1])
    config.output.add(name=STUDY_OUTPUT, data_type=pb.TYPE_STRING, dims=[1])
    config.instance_group.add(count=1, kind=pb.ModelInstanceGroup.KIND_CPU)
    return config


def write_config(config: Any, model_folder: Path) -> None:
    """Write the config atomically, since this is the step that changes the version in service."""
    partial = model_folder / f".{CONFIG_FILE}"
    partial.write_text(text_format.MessageToString(config, use_short_repeated_primitives=True))
    partial.replace(model_folder / CONFIG_FILE)
