"""Fit the calibration and the operating point on validation data."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

from fourview.types import Array


def fit_platt(logits: Array, labels: Array) -> tuple[float, float] | None:
    """Return Platt scaling's slope and intercept, or None if the logits do not rise with the label."""
    positives, negatives = labels.sum(), (1 - labels).sum()
    # Platt's softened targets keep the slope finite when the classes separate.
    targets = np.where(labels, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    model = LogisticRegression(C=1e4).fit(
        np.tile(logits, 2)[:, None], np.repeat([1, 0], len(labels)), np.concatenate([targets, 1 - targets])
    )
    slope, intercept = float(model.coef_[0, 0]), float(model.intercept_[0])
    return (slope, intercept) if slope > 0 else None


def operating_point(scores: Array, labels: Array, specificity: float | None = None) -> float:
    """Return the threshold with the best Youden index, or the most sensitive one with that specificity."""
    false_rate, true_rate, thresholds = roc_curve(labels, scores, drop_intermediate=False)
    allowed = false_rate <= 1 - specificity + 1e-12 if specificity else None
    best = np.argmax(true_rate - false_rate if allowed is None else np.where(allowed, true_rate, -1))
    # Halfway to the next lower score, so that no validation breast sits on the threshold.
    edges = np.append(np.minimum(thresholds, 1), 0)
    return round(float(edges[best] + edges[best + 1]) / 2, 6)
