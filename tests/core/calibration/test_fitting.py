from dataclasses import replace

import numpy as np
import pytest

from fourview.calibration.fitting import Sample, cross_fit, fit_scaling, fit_threshold
from fourview.evaluation.join import Cases
from fourview.models.calibration import Scaling
from fourview.models.scoring import sigmoid
from fourview_training.fitting.calibration import fit_platt

TRUTH = Scaling(slope=1.5, intercept=-6)


def sample_of(logits, labels):
    rows = np.arange(len(logits))
    exams = Cases(np.nanmax(logits, axis=1), labels.any(axis=1), rows * 0.0, rows // 2, rows, rows, rows * 0)
    return Sample(exams, logits, labels.astype(float))


def drawn(count, seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 1.3, (count, 2))
    return sample_of(logits, random.random((count, 2)) < sigmoid(TRUTH.apply(logits)))


@pytest.mark.parametrize("separated", [False, True])
def test_the_fit_is_scikit_learns(separated):
    sample = drawn(2000)
    if separated:
        sample = sample_of(sample.logits + 12 * sample.labels, sample.labels == 1)
    fitted = fit_scaling(sample)
    expected = fit_platt(sample.logits.ravel(), sample.labels.ravel())
    assert (fitted.slope, fitted.intercept) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("share_without_side", [0.5, 1])
def test_cancers_without_a_side_give_the_same_probabilities(share_without_side):
    sample = drawn(30_000)
    labels = sample.labels.copy()
    labels[sample.exams.is_cancer & (np.arange(30_000) < 30_000 * share_without_side)] = np.nan
    with_sides, without = fit_scaling(sample), fit_scaling(replace(sample, labels=labels))
    logits = np.linspace(0, 4, 5)
    assert sigmoid(without.apply(logits)) == pytest.approx(sigmoid(with_sides.apply(logits)), rel=0.1)
    assert (without.slope, without.intercept) == pytest.approx((TRUTH.slope, TRUTH.intercept), rel=0.05)


def test_scores_that_do_not_rise_with_cancer_get_no_scaling():
    sample = drawn(2000)
    assert fit_scaling(replace(sample, logits=-sample.logits)) is None
    assert fit_scaling(replace(sample, logits=0 * sample.logits)) is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("aim", "share"), [("recall_rate", 0.1), ("sensitivity", 0.9), ("specificity", 0.8)])
def test_the_aim_is_met_by_exams_when_either_breast_flags(aim, share, seed):
    sample = drawn(3000, seed)
    sample.logits[::7, 0] = np.nan
    threshold = fit_threshold(sample, TRUTH, aim, share)
    flags, cancers = (
        (sigmoid(TRUTH.apply(sample.logits)).round(6) >= threshold).any(axis=1),
        sample.exams.is_cancer,
    )
    reached = {"recall_rate": flags, "sensitivity": flags[cancers], "specificity": ~flags[~cancers]}[aim]
    assert reached.mean() == pytest.approx(share, abs=1.01 / len(reached))


def test_cross_fitted_figures_come_from_other_patients():
    sample = drawn(3000)
    found = cross_fit(sample, Scaling(), True, "sensitivity", 1)
    assert found["sensitivity"].value < 1  # the lowest cancer is missed when it is held out
    assert found["observed_to_expected"].value == pytest.approx(1, abs=0.1)
