"""Per-breast metrics, with 95% intervals from a bootstrap by patient."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fourview.card import Frozen
from fourview.pixels.pyramid import Pixels
from fourview_training.evaluation.predictions import Prediction

RESAMPLES = 2000
_MOST_VALUES = 12  # a column with more is no subgroup
_NOT_SUBGROUPS = ("split", "pathology")


class Estimate(Frozen):
    """None where undefined, as is the AUC of breasts without a cancer."""

    value: float | None
    low: float | None
    high: float | None

    def __str__(self) -> str:
        interval = f" ({self.low:.3f} to {self.high:.3f})" if self.low is not None else ""
        return "n/a" if self.value is None else f"{self.value:.3f}{interval}"


class Figures(Frozen):
    auc: float | None
    breasts: int
    cancers: int
    patients: int
    metrics: Mapping[str, Estimate]


class Summary(Figures):
    run: str
    demo: bool
    seen_patients: int  # evaluated here, and also trained on
    groups: Mapping[str, Figures]  # such as source=vindr or density=C
    auc_difference: Estimate | None  # this run's minus the first's


class Scores:
    """Sorted once, so that a resample is only a new weight for each breast."""

    def __init__(self, scores: Pixels, labels: Pixels, flags: Pixels) -> None:
        self._scores, self._labels, self._flags = scores, labels.astype(bool), flags.astype(bool)
        self._ranks = np.unique(-scores, return_inverse=True)[1]  # ties share one; 0 is the highest

    def measure(self, weights: Pixels) -> dict[str, float]:
        cancers, others = weights * self._labels, weights * ~self._labels
        at_rank, others_at_rank = np.bincount(self._ranks, cancers), np.bincount(self._ranks, others)
        found, alarms = at_rank.cumsum(), others_at_rank.cumsum()
        positives, negatives = found[-1], alarms[-1]
        hits, false_hits = cancers[self._flags].sum(), others[self._flags].sum()
        with np.errstate(invalid="ignore", divide="ignore"):
            return {
                "auc": (others_at_rank * (found - at_rank / 2)).sum() / (positives * negatives),
                "average_precision": (at_rank * found / np.maximum(found + alarms, 1)).sum() / positives,
                "accuracy": (hits + negatives - false_hits) / (positives + negatives),
                "precision": hits / (hits + false_hits),
                "recall": hits / positives,
                "f1": 2 * hits / (positives + hits + false_hits),
                "pf1": 2 * (cancers * self._scores).sum() / (positives + (weights * self._scores).sum()),
                "sensitivity": hits / positives,
                "specificity": 1 - false_hits / negatives,
            }


def summarise(
    name: str, predictions: Sequence[Prediction], seen: int, first: Sequence[Prediction] | None
) -> Summary:
    return Summary(
        **dict(_figures(predictions)),
        run=name,
        demo=predictions[0].run.card.demo,
        seen_patients=seen,
        groups={group: _figures(members) for group, members in _groups(predictions)},
        auc_difference=_auc_difference(predictions, first) if first else None,
    )


def patient_weights(patients: Sequence[str]) -> Iterator[Pixels]:
    """Ones, and then how often each resample draws each breast's patient."""
    names, index = np.unique(patients, return_inverse=True)
    random = np.random.default_rng(0)
    yield np.ones(len(patients))
    for _ in range(RESAMPLES):
        yield np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))[index].astype(
            float
        )


def _figures(predictions: Sequence[Prediction]) -> Figures:
    patients, scores = [p.entry.patient for p in predictions], _scores(predictions)
    draws = [scores.measure(weights) for weights in patient_weights(patients)]
    metrics = {name: _estimate([draw[name] for draw in draws]) for name in draws[0]}
    cancers = sum(p.entry.label or 0 for p in predictions)
    return Figures(
        auc=metrics["auc"].value,
        breasts=len(patients),
        cancers=cancers,
        patients=len(set(patients)),
        metrics=metrics,
    )


def _auc_difference(ours: Sequence[Prediction], theirs: Sequence[Prediction]) -> Estimate | None:
    by_breast = {p.breast: p for p in theirs}
    if not (shared := [p for p in ours if p.breast in by_breast]):
        return None
    left, right = _scores(shared), _scores([by_breast[p.breast] for p in shared])
    resamples = patient_weights([p.entry.patient for p in shared])
    return _estimate([left.measure(weights)["auc"] - right.measure(weights)["auc"] for weights in resamples])


def _groups(predictions: Sequence[Prediction]) -> Iterator[tuple[str, list[Prediction]]]:
    columns: dict[str, dict[str, list[Prediction]]] = defaultdict(lambda: defaultdict(list))
    for p in predictions:
        fold = {"fold": p.run.folder.name} if p.run.record.held_out_patients else {}
        for column, value in {**p.entry.extra, **fold}.items():
            columns[column][value].append(p)
    for column, values in sorted(columns.items()):
        if column == "source" or (column not in _NOT_SUBGROUPS and 1 < len(values) <= _MOST_VALUES):
            yield from ((f"{column}={value}", values[value]) for value in sorted(values))


def _scores(predictions: Sequence[Prediction]) -> Scores:
    return Scores(*np.array([(p.score, p.entry.label, p.flagged) for p in predictions], float).T)


def _estimate(draws: Sequence[float]) -> Estimate:
    """The first draw is the data itself."""
    if np.isnan(draws[0]):
        return Estimate(value=None, low=None, high=None)
    low, high = np.nanpercentile(draws[1:], (2.5, 97.5)).round(4).tolist()
    return Estimate(value=round(draws[0], 4), low=low, high=high)
