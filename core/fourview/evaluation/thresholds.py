"""Choose the threshold for a recall rate, a sensitivity or a specificity."""

import numpy as np

from fourview.errors import FourviewError
from fourview.evaluation.metrics import Aim, Curve
from fourview.types import Array


def choose_threshold(scores: Array, is_cancer: Array, aim: Aim, share: float) -> float:
    """Return the threshold at which these cases meet the aim. A score that reaches it is flagged.

    It is the lowest that keeps the recall rate at most `share` or the specificity at least that, or the
    highest that keeps the sensitivity at least that.
    """
    if not 0 < share <= 1:
        raise FourviewError(f"the {aim.replace('_', ' ')} must be a share above 0 and up to 1, not {share}")
    if not len(scores):
        raise FourviewError("a threshold needs exams that have both a score and an outcome")
    curve, thresholds = Curve.of(scores, is_cancer)
    meets = np.flatnonzero(curve.meets(aim, share)[1:])  # the first point flags nothing
    if not len(meets):
        raise FourviewError(f"no threshold gives a {aim.replace('_', ' ')} of {share} on these cases")
    return float(thresholds[meets[0] if aim == "sensitivity" else meets[-1]])
