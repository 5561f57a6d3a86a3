"""Read an ONNX file from outside, and nothing that lies beyond its folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper

from fourview.errors import FourviewError

_MOST_BYTES = 2**31 - 2**24  # the wrapped graph must fit one protobuf message
_OLDEST_OPSET = 9


def load_graph(path: Path) -> onnx.ModelProto:
    """Return the model with its weights inside it, and with only its real inputs listed as inputs."""
    if not path.is_file():
        raise FourviewError(f"onnx: there is no file {path}")
    model = _parse(path)
    if opset(model) < _OLDEST_OPSET:
        raise FourviewError(f"onnx: {path} has opset {opset(model)}; export it with {_OLDEST_OPSET} or later")
    _load_external_data(model, path)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    weights = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in weights]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 4)  # before that, weights had to be listed as inputs
    return model


def opset(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)


def dimensions(value: onnx.ValueInfoProto) -> list[int | None]:
    """Return the declared shape, with None for each size that may vary."""
    return [size.dim_value if size.dim_value > 0 else None for size in value.type.tensor_type.shape.dim]


def signature(model: onnx.ModelProto) -> str:
    """Return the graph's inputs and outputs in words, for a message."""

    def describe(value: onnx.ValueInfoProto) -> str:
        kind = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()
        shape = ", ".join(str(size or "any") for size in dimensions(value))
        return f"{value.name!r} ({'float32' if kind == 'float' else kind} [{shape}])"

    inputs, outputs = (", ".join(map(describe, values)) for values in (model.graph.input, model.graph.output))
    return f"The graph takes {inputs or 'nothing'}, and gives {outputs}"


def _parse(path: Path) -> onnx.ModelProto:
    _require_within_limit(path.stat().st_size, path)
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise FourviewError(
            f"onnx: {path} is not an ONNX graph. A PyTorch checkpoint is a pickle, which fourview never "
            "loads: export it with torch.onnx.export"
        )
    return model


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    folder = path.parent.resolve()
    tensors = list(filter(external_data_helper.uses_external_data, _tensors(model)))
    files = set()
    for tensor in tensors:
        for location in (entry.value for entry in tensor.external_data if entry.key == "location"):
            files.add(file := (folder / location).resolve())
            if not (file.is_relative_to(folder) and file.is_file()):
                raise FourviewError(f"onnx: {path} has data in {location!r}, which is no file in its folder")
    _require_within_limit(sum(file.stat().st_size for file in (path, *files)), path)
    for tensor in tensors:
        try:
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        except (onnx.checker.ValidationError, ValueError) as error:
            raise FourviewError(f"onnx: cannot read the external data of {path}: {error}") from None
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Yield every tensor, wherever it lies: also in attributes, subgraphs, functions and sparse tensors."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors(part)


def _require_within_limit(size: int, path: Path) -> None:
    if size > _MOST_BYTES:
        raise FourviewError(f"onnx: {path} is over the limit of 2 GB")
