"""Fit a breast's probability of cancer and an exam's threshold, and judge both on held-out patients."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fourview.evaluation.figures import figures
from fourview.evaluation.join import Cases
from fourview.evaluation.metrics import Aim, Estimate
from fourview.evaluation.thresholds import choose_threshold
from fourview.models.calibration import Scaling
from fourview.models.scoring import sigmoid
from fourview.types import Array

FOLDS = 5
_MOST_STEPS, _TOLERANCE = 200, 1e-5
_FLAG_FIGURES = ("recall_rate", "sensitivity", "specificity", "ppv", "cancer_detection_rate")
_PROBABILITY_FIGURES = ("observed_to_expected", "brier_score")


@dataclass(frozen=True)
class Sample:
    """A sample is some exams with a score and an outcome. Its arrays are (exams, 2): left and right."""

    exams: Cases
    logits: Array  # before any scaling; NaN for a breast without a score
    labels: Array  # NaN where unknown

    def take(self, chosen: Array) -> Self:
        return type(self)(self.exams.take(chosen), self.logits[chosen], self.labels[chosen])

    def exam_scores(self, scaling: Scaling) -> Array:
        """Return each exam's higher score, as a result would give it."""
        return sigmoid(scaling.apply(np.nanmax(self.logits, axis=1))).round(6)

    def exam_probabilities(self, scaling: Scaling) -> Array:
        """Return each exam's probability of a cancer in either breast."""
        probabilities: Array = 1 - np.nanprod(sigmoid(-scaling.apply(self.logits)), axis=1)
        return probabilities

    def expected_labels(self, scaling: Scaling) -> Array:
        """Return the scored breasts' labels. A cancer without a side is shared by the breasts' chances."""
        has_no_side = self.exams.is_cancer & ~(self.labels == 1).any(axis=1)
        labels, unsided = np.where(np.isnan(self.logits), np.nan, self.labels), self.take(has_no_side)
        in_either = np.maximum(unsided.exam_probabilities(scaling), 1e-12)
        labels[has_no_side] = np.minimum(sigmoid(scaling.apply(unsided.logits)) / in_either[:, None], 1)
        return labels


def fit_scaling(sample: Sample) -> Scaling | None:
    """Return Platt scaling for the breasts, or None if their scores do not rise with cancer.

    Cancers without a side are shared out anew before each step, which is expectation-maximization.
    """
    labels = sample.expected_labels(Scaling())
    known = ~np.isnan(labels)
    if not labels[known].any() or np.ptp(sample.logits[known]) == 0:
        return None
    inputs = np.column_stack([sample.logits[known], np.ones(known.sum())])
    weights = np.array([0, np.log((labels[known].sum() + 1) / ((1 - labels[known]).sum() + 1))])
    for _ in range(_MOST_STEPS):
        step = _newton_step(inputs, _platt_targets(labels[known]), weights)
        weights += step
        if weights[0] < _TOLERANCE:
            return None
        scaling = Scaling(slope=weights[0], intercept=weights[1])
        if np.abs(step).max() < _TOLERANCE:
            break
        labels = sample.expected_labels(scaling)
    return scaling


def fit_threshold(sample: Sample, scaling: Scaling, aim: Aim, share: float) -> float:
    """Return the breast's threshold at which the exams meet the aim. Either breast flags its exam."""
    scores = sample.exam_scores(scaling)
    lowest_flagged = choose_threshold(scores, sample.exams.is_cancer, aim, share)
    # Halfway to the next lower score, so that a rounding error changes no flag.
    highest_other = scores.max(where=scores < lowest_flagged, initial=0)
    return round(lowest_flagged - int(1e6 * (lowest_flagged - highest_other) / 2) / 1e6, 6)


def cross_fit(sample: Sample, kept: Scaling, refit: bool, aim: Aim, share: float) -> dict[str, Estimate]:
    """Return the figures per exam when each fold of the patients is judged by a fit to the other folds.

    Without `refit`, only the threshold is fitted, and the scaling is `kept`.
    """
    folds = _deal_patients(sample.exams)
    flags, probabilities = np.zeros((2, len(folds)))
    for fold in range(FOLDS):
        is_held_out = folds == fold
        others, held_out = sample.take(~is_held_out), sample.take(is_held_out)
        scaling = (fit_scaling(others) if refit else None) or kept
        flags[is_held_out] = held_out.exam_scores(scaling) >= fit_threshold(others, scaling, aim, share)
        probabilities[is_held_out] = held_out.exam_probabilities(scaling)
    metrics = figures(replace(sample.exams, scores=probabilities, flags=flags)).metrics
    return {name: metrics[name] for name in _FLAG_FIGURES + (_PROBABILITY_FIGURES if refit else ())}


def _deal_patients(exams: Cases) -> Array:
    """Return each exam's fold. A patient's exams stay together, and the cancers are spread evenly."""
    patients = np.unique(exams.patients, return_inverse=True)[1]
    has_cancer = np.bincount(patients, exams.is_cancer) > 0
    order = np.lexsort((np.random.default_rng(0).random(len(has_cancer)), has_cancer))
    folds: Array = np.argsort(order)[patients] % FOLDS
    return folds


def _platt_targets(labels: Array) -> Array:
    """Return the labels a little softened, which keeps the slope finite where the classes separate."""
    cancers, others = labels.sum(), (1 - labels).sum()
    targets: Array = labels * (cancers + 1) / (cancers + 2) + (1 - labels) / (others + 2)
    return targets


def _newton_step(inputs: Array, targets: Array, weights: Array) -> Array:
    """Return a step of logistic regression, halved until it lowers the loss."""

    def loss(tried: Array) -> float:
        logits = inputs @ tried
        return float((np.logaddexp(0, logits) - targets * logits).sum())

    predicted, before = sigmoid(inputs @ weights), loss(weights)
    curvature = (inputs.T * (predicted * (1 - predicted))) @ inputs
    step: Array = np.linalg.lstsq(curvature, inputs.T @ (targets - predicted), rcond=None)[0]
    while loss(weights + step) > before and np.abs(step).max() >= _TOLERANCE:
        step /= 2
    return step
