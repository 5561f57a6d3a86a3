"""Draw the report's pictures, as data URLs."""

import base64
import io
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure

from fourview.evaluation.charts import COLORS
from fourview.models.heatmaps import overlay, upsample
from fourview_training.evaluation.evaluate import Evaluation
from fourview_training.evaluation.predictions import Prediction
from fourview_training.fitting.predict import run_network
from fourview_training.models.network import Network

_EXAMPLES = 2  # of each kind
_EXAMPLE_SIZE = (256, 256)


def learning_curves(evaluations: Sequence[Evaluation]) -> str:
    """Return a picture of each run's losses by epoch."""
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    for number, evaluation in enumerate(evaluations):
        for history in (run.record.history for run in evaluation.runs):
            epochs, color = range(1, len(history) + 1), COLORS[number % len(COLORS)]
            axes.plot(epochs, [epoch.train_loss for epoch in history], ":", color=color)
            axes.plot(epochs, [epoch.validation_loss for epoch in history], ".-", color=color)
    axes.set(title="Dotted: training; solid: validation", xlabel="epoch", ylabel="cross-entropy")
    figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    return _data_url(png.getvalue())


def examples(evaluation: Evaluation) -> Iterator[tuple[str, str]]:
    """Yield captions and Grad-CAM pictures of the surest cancers, worst misses and worst false alarms."""
    ranked = sorted(evaluation.predictions, key=lambda p: -p.score)
    cancers, others = ([p for p in ranked if p.entry.label == label] for label in (1, 0))
    networks = {}
    for caption, found in (
        ("Cancer, high", cancers),
        ("Cancer, low", cancers[::-1]),
        ("No cancer, high", others),
    ):
        for prediction in found[:_EXAMPLES]:
            if prediction.run.folder not in networks:
                networks[prediction.run.folder] = prediction.run.network()
            yield f"{caption}: {prediction.score:.3f}", _grad_cam(prediction, networks[prediction.run.folder])


def _grad_cam(prediction: Prediction, network: Network) -> str:
    passes, breast = prediction.sample.pixels(), prediction.sample.breasts.index(prediction.entry)
    logits, heatmaps, _ = run_network(network, passes)
    chosen = logits[:, breast].argmax(), slice(2 * breast, 2 * breast + 2)
    heat = heatmaps[chosen] / max(heatmaps[chosen].max(), 1e-12)
    pictures = [
        overlay(cv2.resize(view, _EXAMPLE_SIZE, interpolation=cv2.INTER_AREA), upsample(h, _EXAMPLE_SIZE))
        for view, h in zip(passes[chosen], heat, strict=True)
    ]
    return _data_url(cv2.imencode(".png", np.hstack(pictures)[..., ::-1])[1].tobytes())


def _data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
