"""Wrap an outside graph, so that it takes `views` and gives `logit` as fourview's own models do."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fourview.models.card import Card
from fourview.models.repository import INPUT, OUTSIDE
from fourview_export.fp16 import EXACT_PREFIX
from fourview_export.outside.interface import SMALLEST_PROBABILITY, SMALLEST_VARIANCE, Answer, Interface
from fourview_export.outside.loading import opset

_LARGEST_LOGIT = 60  # whose exponential still fits FP32


def wrap(interface: Interface, card: Card) -> onnx.ModelProto:
    """Return the wrapped model. A graph of one view is called twice, with the same weights."""
    wrapper = _Wrapper(interface)
    grey = wrapper.grey(card)
    if card.takes != "view":
        logits = wrapper.node("Concat", *wrapper.call(grey, first_view=0), axis=1)
    else:
        logits = wrapper.combine(
            wrapper.node("Concat", *wrapper.call(grey, 0), *wrapper.call(grey, 1), axis=1)
        )
    return wrapper.finish(logits, card)


class _Wrapper:
    """Nodes round the outside graph, all of which mean the same in every opset that is accepted."""

    def __init__(self, interface: Interface) -> None:
        self._interface, self._inner = interface, interface.model
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def node(self, kind: str, *inputs: str | float, **attributes: Any) -> str:
        """Add a node, and return its output. A number among the inputs becomes a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = f"{EXACT_PREFIX}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def grey(self, card: Card) -> str:
        """Return the views from 0 to 1, or standardised."""
        grey = self.node("Cast", INPUT, to=TensorProto.FLOAT)
        if card.input_type == np.uint8:
            grey = self.node("Div", grey, 255)
        if card.preprocessing.normalise != "standardise":
            return grey
        centred = self.node("Sub", grey, self.node("GlobalAveragePool", grey))
        variance = self.node("GlobalAveragePool", self.node("Mul", centred, centred))
        return self.node("Div", centred, self.node("Sqrt", self.node("Add", variance, SMALLEST_VARIANCE)))

    def call(self, grey: str, first_view: int) -> list[str]:
        """Add a copy of the outside graph, and return each breast's logit as (batch, 1)."""
        names = {"": ""} | {tensor.name: f"weights/{tensor.name}" for tensor in self._inner.graph.initializer}
        for feed in self._interface.feeds:
            channels = self._pick(grey, [first_view + view for view in feed.views])
            scaled = self.node(
                "Div", self.node("Sub", channels, self._constant(feed.mean)), self._constant(feed.std)
            )
            names[feed.name] = self._reshape(scaled, *feed.shape) if len(feed.shape) > 3 else scaled

        def rename(name: str) -> str:
            return names.get(name, f"call{first_view}/{name}")

        for original in self._inner.graph.node:
            self._nodes.append(copy := onnx.NodeProto())
            copy.CopyFrom(original)
            _rename(copy, rename)
        return [self._logit(rename(answer.name), answer) for answer in self._interface.answers]

    def combine(self, logits: str) -> str:
        """Return the logit of the higher of the two views' scores, or of their mean."""
        if self._interface.description.combine == "max":
            return self._reduce("ReduceMax", logits)
        logits = self.node("Max", self.node("Min", logits, _LARGEST_LOGIT), -_LARGEST_LOGIT)
        yes, no = (
            self._reduce("ReduceMean", self.node("Reciprocal", self.node("Add", self.node("Exp", z), 1)))
            for z in (self.node("Neg", logits), logits)
        )
        return self.node("Log", self.node("Div", yes, no))

    def finish(self, logits: str, card: Card) -> onnx.ModelProto:
        # Triton needs a batch size that is declared free, even where the outside graph has fixed it at 1.
        breasts = card.input_shape[0] // 2
        batch = self.node("Gather", self.node("Shape", INPUT), self._constant([0], np.int64))
        shape = self.node("Concat", batch, self._constant([breasts], np.int64), axis=0)
        self._nodes.append(helper.make_node("Reshape", [logits, shape], ["logit"], f"{EXACT_PREFIX}logit"))
        input_type = helper.np_dtype_to_tensor_dtype(card.input_type)
        graph = helper.make_graph(
            self._nodes,
            card.model,
            [helper.make_tensor_value_info(INPUT, input_type, ["batch", *card.input_shape])],
            [helper.make_tensor_value_info("logit", TensorProto.FLOAT, ["batch", breasts])],
            self._inner.graph.initializer,
        )
        for tensor in graph.initializer:
            tensor.name = f"weights/{tensor.name}"
        graph.initializer.extend(self._constants)
        model = helper.make_model(
            graph, opset_imports=self._inner.opset_import, ir_version=self._inner.ir_version
        )
        helper.set_model_props(model, {OUTSIDE: card.takes})
        return model

    def _logit(self, output: str, answer: Answer) -> str:
        values = self._reshape(output, answer.size)
        value = self._pick(values, [answer.place])
        if answer.is_probability:
            yes, no = (self.node("Max", p, SMALLEST_PROBABILITY) for p in (value, self.node("Sub", 1, value)))
            return self.node("Log", self.node("Div", yes, no))
        if answer.rivals:
            margins = self.node("Sub", self._pick(values, answer.rivals), value)
            return self.node("Neg", self._reduce("ReduceLogSumExp", margins))
        return value

    def _pick(self, values: str, places: list[int]) -> str:
        return self.node("Gather", values, self._constant(places, np.int64), axis=1)

    def _reshape(self, values: str, *shape: int) -> str:
        return self.node("Reshape", values, self._constant([-1, *shape], np.int64))

    def _reduce(self, kind: str, values: str) -> str:
        if opset(self._inner) < 18:
            return self.node(kind, values, axes=[1])
        return self.node(kind, values, self._constant([1], np.int64))

    def _constant(self, value: object, dtype: type = np.float32) -> str:
        name = f"{EXACT_PREFIX}constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name


def _rename(node: onnx.NodeProto, rename: Callable[[str], str]) -> None:
    """Rename all that the node and its subgraphs refer to."""
    node.ClearField("name")
    node.ClearField("metadata_props")  # stack traces, with the paths of the authors' machine
    node.input[:], node.output[:] = list(map(rename, node.input)), list(map(rename, node.output))
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            value.name = rename(value.name)
        for inner in graph.node:
            _rename(inner, rename)
