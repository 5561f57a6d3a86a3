"""Draw the report's pictures, as data URLs."""

import base64
import io
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from fourview.models.heatmaps import overlay, upsample
from fourview_training.evaluation.evaluate import Evaluation
from fourview_training.evaluation.predictions import Prediction
from fourview_training.fitting.predict import run_network
from fourview_training.models.network import Network

_EXAMPLES = 2  # of each kind
_EXAMPLE_SIZE = (256, 256)


def curves(evaluations: Sequence[Evaluation]) -> str:
    """Return one picture of the ROC, calibration and learning curves."""
    figure = Figure((13, 4.2), layout="constrained")
    roc, calibration, learning = figure.subplots(1, 3)
    for number, evaluation in enumerate(evaluations):
        style = {"color": f"C{number}", "label": f"run {number + 1}"}
        labels, scores = zip(*((p.entry.label, p.score) for p in evaluation.predictions), strict=True)
        if len(set(labels)) == 2:
            roc.plot(*roc_curve(labels, scores)[:2], **style)
            bins = min(max(len(labels) // 40, 2), 10)
            calibration.plot(
                *calibration_curve(labels, scores, n_bins=bins, strategy="quantile")[::-1], "o-", **style
            )
        for run in evaluation.runs:
            epochs = range(1, len(run.record.history) + 1)
            learning.plot(epochs, [epoch.train_loss for epoch in run.record.history], ":", color=f"C{number}")
            learning.plot(
                epochs, [epoch.validation_loss for epoch in run.record.history], ".-", color=f"C{number}"
            )
    _label_axes(roc, "ROC", "1 - specificity", "sensitivity")
    _label_axes(calibration, "Calibration", "mean score", "share with cancer")
    learning.set(
        title="Learning (dotted: training; solid: validation)", xlabel="epoch", ylabel="cross-entropy"
    )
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


def _label_axes(axes: Axes, title: str, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1, label="chance" if title == "ROC" else "ideal")
    axes.set(title=title, xlabel=across, ylabel=up)
    axes.legend(loc="lower right")


def _data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
