import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from fourview.evaluation.metrics import RankedScores, patient_weights


@given(st.lists(st.tuples(st.integers(0, 10), st.booleans(), st.integers(0, 3)), max_size=30))
def test_a_weighted_resample_agrees_with_scikit_learn_on_the_repeated_rows(breasts):
    scores, labels, weights = np.array([*breasts, (7, 1, 1), (3, 0, 1)]).T
    measured = RankedScores(scores / 10, labels, scores >= 5).measure(weights.astype(float))
    scores, labels = np.repeat(scores / 10, weights), np.repeat(labels, weights)
    flags = scores >= 0.5
    precision, recall = scores[labels == 1].sum() / scores.sum(), scores[labels == 1].sum() / labels.sum()
    assert measured == pytest.approx(
        {
            "auc": metrics.roc_auc_score(labels, scores),
            "average_precision": metrics.average_precision_score(labels, scores),
            "accuracy": metrics.accuracy_score(labels, flags),
            "precision": metrics.precision_score(labels, flags),
            "recall": metrics.recall_score(labels, flags),
            "f1": metrics.f1_score(labels, flags),
            "pf1": 2 * precision * recall / (precision + recall),
            "sensitivity": metrics.recall_score(labels, flags),
            "specificity": metrics.recall_score(labels, flags, pos_label=0),
        }
    )


def test_a_patients_breasts_are_resampled_together():
    draws = np.array(list(patient_weights(["a", "b", "a", "c"])))
    assert (
        (draws[:, 0] == draws[:, 2]).all() and (draws[:, [0, 1, 3]].sum(1) == 3).all() and draws.std() > 0.5
    )
