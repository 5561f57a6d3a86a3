"""Compute the figures of a screening programme on some cases, and paired differences between two readers."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from fourview.evaluation.join import Cases
from fourview.evaluation.metrics import Curve, Estimate, estimate
from fourview.evaluation.resampling import Resamples
from fourview.types import Array, Frozen

_FEW = 10  # with fewer cases on either side of a share, resampling alone gives too narrow an interval
_Z = 1.96
_ROC_POINTS = 200
_MOST_BINS, _CASES_A_BIN = 10, 20  # of the calibration chart


class Targets(Frozen):
    """The targets are where the curve is read, whatever the model's own threshold."""

    recall_rate: float = Field(0.1, gt=0, le=1)
    specificity: float = Field(0.9, gt=0, le=1)
    sensitivity: float = Field(0.95, gt=0, le=1)  # for ruling out


class Figures(Frozen):
    count: int  # of exams, or of breasts
    cancers: int
    patients: int
    metrics: Mapping[str, Estimate]


class CalibrationBin(Frozen):
    count: int
    mean_score: float
    cancer_share: float


class Curves(Frozen):
    roc: Sequence[tuple[float, float]]  # 1 - specificity, and sensitivity
    calibration: Sequence[CalibrationBin]


class Difference(Frozen):
    """A difference sets two readers side by side, on the cases that both read."""

    count: int
    cancers: int
    ours: Mapping[str, Estimate]
    theirs: Mapping[str, Estimate]
    difference: Mapping[str, Estimate]  # ours minus theirs


def figures(cases: Cases, targets: Targets | None = None) -> Figures:
    """Return every figure of the cases, with its 95% interval."""
    if not cases:
        return Figures(count=0, cancers=0, patients=0, metrics={})
    resamples = Resamples(cases.patients)
    draws = _draws(cases, resamples, targets or Targets())
    return Figures(
        count=len(cases),
        cancers=int(cases.is_cancer.sum()),
        patients=resamples.patients,
        metrics=_estimates(draws, cases, cases.flags),
    )


def curves(cases: Cases) -> Curves:
    """Return the ROC curve, thinned for drawing, and the share with cancer in each bin of the scores."""
    if cases.is_cancer.all() or not cases.is_cancer.any():
        return Curves(roc=(), calibration=())
    curve = Curve.of(cases.scores, cases.is_cancer)[0]
    points = np.column_stack([1 - curve.specificity, curve.sensitivity])
    kept = np.unique(np.round(points.sum(axis=1) / 2 * _ROC_POINTS), return_index=True)[1]
    count = np.clip(len(cases) // _CASES_A_BIN, 2, _MOST_BINS)
    edges = np.quantile(cases.scores, np.linspace(0, 1, count + 1)[1:-1])
    bins = np.searchsorted(edges, cases.scores)
    members = (bins == number for number in np.unique(bins) if _are_probabilities(cases.scores))
    return Curves(
        roc=np.vstack([points[kept], [1, 1]]).round(4).tolist(),
        calibration=[
            CalibrationBin(
                count=m.sum(), mean_score=cases.scores[m].mean(), cancer_share=cases.is_cancer[m].mean()
            )
            for m in members
        ],
    )


def compare_scores(ours: Cases, theirs: Cases, targets: Targets) -> Difference:
    """Return the paired differences between two sets of scores for the same cases, in the same order."""
    resamples = Resamples(ours.patients)
    return _difference(
        ours, _draws(ours, resamples, targets), theirs.flags, _draws(theirs, resamples, targets)
    )


def compare_decisions(cases: Cases, recalled: Array) -> Difference:
    """Return the paired differences between the scores and the decisions that radiologists made."""
    resamples = Resamples(cases.patients)
    theirs = _flag_draws(cases, recalled, resamples)
    specificity = theirs["specificity"]

    def at_their_specificity(curve: Curve) -> dict[str, Array]:
        share = specificity[:, None] if curve.specificity.ndim > 1 else specificity[0]
        return {"sensitivity_at_their_specificity": curve.sensitivity_at("specificity", share)}

    ours = _flag_draws(cases, cases.flags, resamples) | resamples.of_curve(cases, at_their_specificity)
    return _difference(
        cases, ours, recalled, theirs | {"sensitivity_at_their_specificity": theirs["sensitivity"]}
    )


def _difference(
    cases: Cases, ours: dict[str, Array], their_flags: Array, theirs: dict[str, Array]
) -> Difference:
    return Difference(
        count=len(cases),
        cancers=int(cases.is_cancer.sum()),
        ours=_estimates(ours, cases, cases.flags),
        theirs=_estimates(theirs, cases, their_flags),
        difference={name: estimate(ours[name] - theirs[name]) for name in ours},
    )


def _draws(cases: Cases, resamples: Resamples, targets: Targets) -> dict[str, Array]:
    def of_curve(curve: Curve) -> dict[str, Array]:
        return {
            "auc": curve.auc,
            "sensitivity_at_recall_rate": curve.sensitivity_at("recall_rate", targets.recall_rate),
            "sensitivity_at_specificity": curve.sensitivity_at("specificity", targets.specificity),
            "ruled_out_at_sensitivity": curve.ruled_out_at(targets.sensitivity),
        }

    risks = cases.scores if _are_probabilities(cases.scores) else np.full(len(cases), np.nan)
    total = resamples.total
    return {
        **resamples.of_curve(cases, of_curve),
        **_flag_draws(cases, cases.flags, resamples),
        "observed_to_expected": _ratio(total(cases.is_cancer), total(risks)),
        "brier_score": _ratio(total((risks - cases.is_cancer) ** 2), total(np.ones(len(cases)))),
    }


def _flag_draws(cases: Cases, flags: Array, resamples: Resamples) -> dict[str, Array]:
    count, cancers = resamples.total(np.ones(len(cases))), resamples.total(cases.is_cancer)
    flagged, hits = resamples.total(flags), resamples.total(flags * cases.is_cancer)
    return {
        "sensitivity": _ratio(hits, cancers),
        "specificity": 1 - _ratio(flagged - hits, count - cancers),
        "recall_rate": flagged / count,
        "cancer_detection_rate": 1000 * hits / count,
        "ppv": _ratio(hits, flagged),
    }


def _estimates(draws: Mapping[str, Array], cases: Cases, flags: Array) -> dict[str, Estimate]:
    """Return each figure's estimate. A share of few cases is given at least Wilson's interval."""
    cancers = cases.is_cancer.sum()
    out_of = {name: cancers for name in draws if name.startswith("sensitivity")}
    out_of |= {"specificity": len(cases) - cancers, "ppv": flags.sum()}
    out_of |= dict.fromkeys(("recall_rate", "cancer_detection_rate"), len(cases))
    estimates = {}
    for name, values in draws.items():
        found = estimate(values)
        if found.low is not None and found.high is not None:
            if name in out_of:
                scale = 1000 if name == "cancer_detection_rate" else 1
                low, high = (round(scale * end, 4) for end in _wilson(values[0] / scale, out_of[name]))
                found = Estimate(value=found.value, low=min(low, found.low), high=max(high, found.high))
            elif found.low == found.high or cancers < 2:  # the resamples cannot show the doubt
                found = Estimate(value=found.value, low=None, high=None)
            elif name == "auc":
                found = _auc_estimate(values)
        estimates[name] = found
    return estimates


def _auc_estimate(draws: Array) -> Estimate:
    """Return the AUC with an interval that is symmetric in its logit. Percentiles cover too seldom."""
    auc = np.clip(draws[0], 1e-6, 1 - 1e-6)
    reach = _Z * np.nanstd(draws[1:]) / (auc * (1 - auc))
    low, high = (0.5 + 0.5 * np.tanh((np.log(auc / (1 - auc)) + step) / 2) for step in (-reach, reach))
    return Estimate(value=round(draws[0], 4), low=round(low, 4), high=round(high, 4))


def _wilson(share: float, count: float) -> tuple[float, float]:
    """Return Wilson's interval where few cases lie on one side of the share, and else just the share."""
    if min(share, 1 - share) * count >= _FEW:
        return share, share
    centre = (share * count + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * (count * share * (1 - share) + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    return max(centre - reach, 0), min(centre + reach, 1)


def _ratio(part: Array, whole: Array) -> Array:
    ratios: Array = part / np.where(whole > 0, whole, np.nan)
    return ratios


def _are_probabilities(scores: Array) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)
