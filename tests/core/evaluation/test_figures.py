import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn import metrics
from sklearn.calibration import calibration_curve

from fourview.errors import FourviewError
from fourview.evaluation.figures import Targets, compare_decisions, compare_scores, curves, figures
from fourview.evaluation.join import Cases
from fourview.evaluation.resampling import _block_weights
from fourview.evaluation.thresholds import choose_threshold

ROWS = st.lists(st.tuples(st.integers(1, 20), st.booleans()), max_size=40)


def cases(scores, labels, threshold=0.5, patients=None):
    order = np.arange(len(scores))
    flags = (scores >= threshold).astype(float)
    return Cases(scores, labels > 0, flags, order if patients is None else patients, order, order, order * 0)


def scikit_learn(scores, labels, targets):
    flags = scores >= 0.5
    alarms, found, thresholds = metrics.roc_curve(labels, scores, drop_intermediate=False)
    recall_rates = np.array([(scores >= threshold).mean() for threshold in thresholds])
    return {
        "auc": metrics.roc_auc_score(labels, scores),
        "sensitivity": metrics.recall_score(labels, flags),
        "specificity": metrics.recall_score(labels, flags, pos_label=0),
        "recall_rate": flags.mean(),
        "cancer_detection_rate": 1000 * metrics.confusion_matrix(labels, flags, normalize="all")[1, 1],
        "ppv": metrics.precision_score(labels, flags),
        "sensitivity_at_recall_rate": found[recall_rates <= targets.recall_rate + 1e-9].max(),
        "sensitivity_at_specificity": found[1 - alarms >= targets.specificity - 1e-9].max(),
        "ruled_out_at_sensitivity": 1 - recall_rates[found >= targets.sensitivity - 1e-9].min(),
        "observed_to_expected": labels.sum() / scores.sum(),
        "brier_score": metrics.brier_score_loss(labels, scores),
    }


def values(estimates):
    return {name: found.value for name, found in estimates.items()}


@given(ROWS)
@settings(max_examples=25, deadline=None, derandomize=True)
def test_every_figure_agrees_with_scikit_learn(rows):
    scores, labels = np.array([*rows, (14, 1), (6, 0)]).T
    targets = Targets(recall_rate=0.3, specificity=0.8, sensitivity=0.75)
    found = figures(cases(scores / 20, labels), targets)
    assert values(found.metrics) == pytest.approx(scikit_learn(scores / 20, labels, targets), abs=1e-4)


def test_figures_stay_exact_where_the_resamples_bin_the_scores():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=3000)
    scores = norm.cdf(random.normal(labels - 0.5))
    found = values(figures(cases(scores, labels)).metrics)
    assert found == pytest.approx(scikit_learn(scores, labels, Targets()), abs=1e-4)
    bins = [(b.cancer_share, b.mean_score) for b in curves(cases(scores, labels)).calibration]
    assert np.transpose(bins) == pytest.approx(
        np.array(calibration_curve(labels, scores, n_bins=10, strategy="quantile"))
    )


@given(ROWS, st.sampled_from([0.1, 0.5, 0.9, 1]))
@settings(deadline=None, derandomize=True)
def test_a_threshold_is_the_last_that_meets_its_aim(rows, share):
    scores, labels = np.array([*rows, (21, 1), *[(0, 0)] * 9]).T
    each = np.unique(scores)
    for aim, best in {
        "recall_rate": min(t for t in each if (scores >= t).mean() <= share),
        "specificity": min(t for t in each if (scores[labels == 0] < t).mean() >= share),
        "sensitivity": max(t for t in each if (scores[labels == 1] >= t).mean() >= share),
    }.items():
        assert choose_threshold(scores, labels > 0, aim, share) == best


def test_an_aim_that_cannot_be_met_is_refused():
    for aim in ("recall_rate", "sensitivity"):
        with pytest.raises(FourviewError, match="no threshold gives"):
            choose_threshold(np.ones(5), np.zeros(5, bool), aim, 0.1)


def test_few_cancers_never_look_certain():
    found = figures(cases(np.array([0.9, 0.8, 0.7, 0.1, 0.2]), np.array([1, 1, 1, 0, 0]))).metrics
    assert (found["sensitivity"].low, found["sensitivity"].high) == (pytest.approx(0.4385, abs=1e-4), 1)
    assert (found["auc"].value, found["auc"].low) == (1, None)


def test_a_worked_comparison_with_radiologists():
    ours = cases(np.array([0.9, 0.6, 0.3, 0.2, 0.7, 0.4, 0.1, 0.1]), np.array([1, 1, 1, 1, 0, 0, 0, 0]))
    found = compare_decisions(ours, np.array([1.0, 0, 1, 1, 1, 1, 0, 0]))
    assert values(found.difference) == {
        "sensitivity": 2 / 4 - 3 / 4,
        "specificity": 3 / 4 - 2 / 4,
        "recall_rate": 3 / 8 - 5 / 8,
        "cancer_detection_rate": 250 - 375,
        "ppv": round(2 / 3 - 3 / 5, 4),
        "sensitivity_at_their_specificity": 4 / 4 - 3 / 4,
    }


def coverage(patients, prevalence, trials):
    """Return how often each interval holds the truth. A patient's two cases are much alike."""

    def draw(random, count):
        labels = np.repeat(random.random(count) < prevalence, 2)
        latent = 1.5 * labels + np.repeat(random.normal(0, 0.9, count), 2) + random.normal(0, 0.4, 2 * count)
        owners = np.repeat(np.arange(count), 2)
        return [
            cases(norm.cdf(latent + random.normal(0, noise, 2 * count) - 1.3), labels, patients=owners)
            for noise in (0.1, 0.8)
        ]

    def measure(ours, theirs):
        found = compare_scores(ours, theirs, Targets(sensitivity=0.8))
        return {**found.ours, "auc difference": found.difference["auc"]}

    random = np.random.default_rng(0)
    truth = values(measure(*draw(random, 1_000_000)))
    found = [measure(*draw(random, patients)) for _ in range(trials)]
    return {
        name: np.mean([f[name].low <= value <= f[name].high for f in found]) for name, value in truth.items()
    }


@pytest.mark.parametrize(("patients", "prevalence", "blocks"), [(150, 0.3, 1000), (900, 0.1, 150)])
def test_intervals_cover_about_95_percent(patients, prevalence, blocks, monkeypatch):
    monkeypatch.setattr("fourview.evaluation.resampling._MOST_BLOCKS", blocks)
    monkeypatch.setattr("fourview.evaluation.resampling.RESAMPLES", 400)
    _block_weights.cache_clear()
    covered = coverage(patients, prevalence, 200)
    _block_weights.cache_clear()
    assert min(covered.values()) >= 0.9 and 0.93 <= np.mean(list(covered.values())) <= 0.97, covered
