"""Match a card to its graph: which views go into each input, and where each breast's answer comes out."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from fourview.engines.runtimes import import_onnxruntime
from fourview.errors import FourviewError
from fourview.types import Array, View
from fourview_export.outside.description import Description
from fourview_export.outside.loading import dimensions, signature

SMALLEST_PROBABILITY = 1e-7  # so that every logit is finite
SMALLEST_VARIANCE = 1e-10

_VIEWS = {"view": ["VIEW"], "breast": ["CC", "MLO"], "exam": [view.value for view in View]}
_REARRANGING = {"Cast", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Feed:
    """One input of the graph. Its channel i is (views[i] - mean[i]) / std[i]."""

    name: str
    views: list[int]
    mean: Array  # (channels, 1, 1)
    std: Array
    shape: tuple[int, ...]  # without the batch


@dataclass(frozen=True)
class Answer:
    """Where one breast's answer lies among the values of an output."""

    name: str
    size: int  # of the output, without the batch
    place: int
    is_probability: bool
    rivals: list[int]  # the places of the other classes, if a softmax is still to be taken


class Interface:
    """An outside graph as its card describes it. A mismatch raises FourviewError, which names the key."""

    def __init__(self, description: Description, model: onnx.ModelProto, exams: Array) -> None:
        """Try the graph on a few `exams`, as fourview's own models take them."""
        self.description, self.model = description, model
        self.feeds = self._match_inputs()
        self._session = self._open_session()
        samples = [self._run(views) for exam in exams for views in self._calls(exam)]
        self.answers = self._match_outputs(
            {name: np.array([s[name] for s in samples]) for name in samples[0]}
        )

    def logits(self, exams: Array) -> Array:
        """Return each breast's logit from the graph as it came, with all the rest done in NumPy."""
        found = np.array([[self._logits(views) for views in self._calls(exam)] for exam in exams])
        if self.description.takes != "view":
            return found[:, 0]
        if self.description.combine == "max":
            return np.asarray(found.max(axis=1))
        log_yes, log_no = (np.logaddexp.reduce(-np.logaddexp(0, z), axis=1) for z in (-found, found))
        return np.asarray(log_yes - log_no)

    def _mismatch(self, key: str, problem: str) -> FourviewError:
        return FourviewError(f"{key}: {problem}. {signature(self.model)}")

    def _match_inputs(self) -> list[Feed]:
        inputs, takes = self.model.graph.input, self.description.takes
        if len(inputs) not in (1, len(_VIEWS[takes])):
            problem = f"a model of one {takes} has one input, or one for each of its views"
            raise self._mismatch("takes", problem)
        order = self._view_order()
        groups = [order] if len(inputs) == 1 else [[view] for view in order]
        return [self._feed(value, views) for value, views in zip(inputs, groups, strict=True)]

    def _view_order(self) -> list[int]:
        """Return the views in the graph's order: as the card says, or else as its inputs are named."""
        views, stated = _VIEWS[self.description.takes], self.description.input.views
        names = stated or [value.name for value in self.model.graph.input]
        named = [_named_view(name, with_side=self.description.takes == "exam") for name in names]
        if sorted(named) == sorted(views):
            return [views.index(view) for view in named]
        if stated or (len(names) > 1 and any(named)):  # names that hint at views must not be fed by place
            raise self._mismatch("input.views", f"give {', '.join(views)}, each once, in the graph's order")
        return list(range(len(views)))

    def _feed(self, value: onnx.ValueInfoProto, views: list[int]) -> Feed:
        given, settings, shape = self.description.input, self.description.preprocessing, dimensions(value)
        if value.type.tensor_type.elem_type != onnx.TensorProto.FLOAT or len(shape) not in (4, 5):
            raise self._mismatch("input", "an input must be float32 [batch, channels, height, width]")
        if shape[0] not in (None, 1):
            raise self._mismatch("input", "the batch size must be free, or 1")
        for key, size in zip(("height", "width"), shape[-2:], strict=True):
            if size not in (None, getattr(settings, key)):
                raise self._mismatch(f"preprocessing.{key}", f"it is {getattr(settings, key)}, not {size}")

        channels = max(np.size(given.mean), np.size(given.std))  # of one view, unless the graph says
        if len(shape) == 5:
            channels = shape[2] or channels
            leading, fits = [len(views), channels], shape[1] in (None, len(views))
        else:
            channels = shape[1] // len(views) if shape[1] else channels
            leading, fits = [len(views) * channels], shape[1] in (None, len(views) * channels)
        if not fits or channels not in (1, 3):
            takes = self.description.takes
            raise self._mismatch("takes", f"the input does not hold one {takes}, with 1 or 3 channels a view")

        def by_channel(key: str) -> Array:
            if np.size(numbers := getattr(given, key)) not in (1, channels):
                raise self._mismatch(f"input.{key}", f"give one number, or one for each channel ({channels})")
            return np.resize(np.array(numbers, np.float32), (len(views) * channels, 1, 1))

        whole = (*leading, settings.height, settings.width)
        return Feed(
            value.name, np.repeat(views, channels).tolist(), by_channel("mean"), by_channel("std"), whole
        )

    def _open_session(self) -> Any:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors are raised as well
        try:
            return onnxruntime.InferenceSession(
                self.model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # noqa: BLE001  (ONNX Runtime has no base class for its errors)
            raise self._mismatch("onnx", f"ONNX Runtime cannot load it: {error}") from None

    def _calls(self, exam: Array) -> list[Array]:
        """Return the grey views for each call of the graph."""
        grey = exam / np.float32(255) if exam.dtype == np.uint8 else exam
        if self.description.preprocessing.normalise == "standardise":
            grey = grey - grey.mean(axis=(1, 2), keepdims=True)
            grey /= np.sqrt(grey.var(axis=(1, 2), keepdims=True) + SMALLEST_VARIANCE)
        return list(grey[:, None]) if self.description.takes == "view" else [grey]

    def _run(self, grey: Array) -> dict[str, Array]:
        """Return the values of each output for one call."""
        inputs = {f.name: ((grey[f.views] - f.mean) / f.std).reshape(1, *f.shape) for f in self.feeds}
        try:
            outputs = self._session.run(None, inputs)
        except Exception as error:  # noqa: BLE001  (ONNX Runtime has no base class for its errors)
            shapes = " and ".join(str([1, *feed.shape]) for feed in self.feeds)
            raise self._mismatch("preprocessing", f"the graph fails on {shapes}: {error}") from None
        return {
            value.name: np.ravel(found) for value, found in zip(self.model.graph.output, outputs, strict=True)
        }

    def _match_outputs(self, samples: dict[str, Array]) -> list[Answer]:
        """Return each breast's answer. `samples` holds (calls, values) for each output."""
        name, index = self.description.output.name, self.description.output.index
        breasts = 2 if self.description.takes == "exam" else 1
        if name is None and len(samples) == 1:
            (name,) = samples
        names = list(name) if isinstance(name, tuple) else [name or ""]
        if len(names) > breasts or any(n not in samples or samples[n].dtype != np.float32 for n in names):
            raise self._mismatch("output.name", "name the float32 output that holds the score")
        if isinstance(index, tuple) and (breasts == 1 or self.description.output.kind == "softmax"):
            raise self._mismatch("output.index", "a pair is for an exam's two logits or probabilities")

        answers = []
        for breast in range(breasts):
            output = names[breast % len(names)]
            places = list(range(samples[output].shape[1]))
            if len(names) < breasts and not isinstance(index, tuple):
                if len(places) % 2:
                    raise self._mismatch("output", "a model of an exam must give a score for each breast")
                places = places[len(places) // 2 :] if breast else places[: len(places) // 2]
            own_index = index[breast] if isinstance(index, tuple) else index
            answers.append(self._answer(output, samples[output], places, own_index))
        return answers

    def _answer(self, name: str, samples: Array, places: list[int], index: int | None) -> Answer:
        """Return the answer of a breast, whose values lie at `places`."""
        kind = self.description.output.kind
        if kind == "softmax" and len(places) < 2:
            raise self._mismatch("output.kind", "a softmax needs two classes or more")
        if index is None and len(places) == (2 if kind == "softmax" else 1):
            index = len(places) - 1
        if index is None or index >= len(places):
            raise self._mismatch("output.index", f"say which value means cancer, from 0 to {len(places) - 1}")
        values = samples[:, places if kind == "softmax" else [places[index]]]
        if not np.isfinite(values).all():
            raise self._mismatch("input", "with this mean and std, the graph gives no finite number")
        in_range = bool(((values >= -_ROUNDING) & (values <= 1 + _ROUNDING)).all())
        if kind == "probability" and not in_range:
            raise self._mismatch("output.kind", "the graph gives values outside 0 to 1, so no probability")
        last = _last_operation(self.model.graph, name)
        if kind == "logit" and last in ("Sigmoid", "Softmax", "LogSoftmax"):
            raise self._mismatch("output.kind", f"the graph ends in a {last}, so it gives no logit")
        if kind == "softmax" and not (in_range and np.allclose(values.sum(axis=1), 1, atol=_ROUNDING)):
            return Answer(name, samples.shape[1], places[index], False, places[:index] + places[index + 1 :])
        return Answer(name, samples.shape[1], places[index], kind != "logit", [])

    def _logits(self, grey: Array) -> list[float]:
        outputs, logits = self._run(grey), []
        for answer in self.answers:
            values = outputs[answer.name].astype(float)
            value = values[answer.place]
            if answer.is_probability:
                yes, no = np.maximum([value, 1 - value], SMALLEST_PROBABILITY)
                value = np.log(yes / no)
            elif answer.rivals:
                value -= np.logaddexp.reduce(values[answer.rivals])
            logits.append(value)
        return logits


def _named_view(name: str, with_side: bool) -> str:
    """Return the view, or the part of it, that a name such as "L-CC" or "mlo_right" says."""
    letters = re.sub(r"[^A-Z]+", " ", name.upper().replace("LEFT", " L ").replace("RIGHT", " R "))
    words = re.sub(r"\b([LR]?)(CC|MLO)([LR]?)\b", r"\1 \2 \3", letters).split()
    parts = ("L", "R", "CC", "MLO") if with_side else ("CC", "MLO")
    return "".join(part for part in parts if part in words)


def _last_operation(graph: onnx.GraphProto, output: str) -> str:
    """Return what computes the output, looking past the steps that only rearrange its values."""
    for node in reversed(graph.node):  # they are in topological order
        if output in node.output:
            if node.op_type not in _REARRANGING:
                return str(node.op_type)
            output = node.input[0]
    return ""
