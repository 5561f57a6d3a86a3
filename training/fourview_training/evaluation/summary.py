"""Compute a run's figures: in all, and for each source and subgroup."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fourview.evaluation.metrics import Estimate, RankedScores, estimate, patient_weights
from fourview.types import Frozen
from fourview_training.evaluation.predictions import Prediction

_MOST_VALUES = 12  # a column with more is no subgroup
_NOT_SUBGROUPS = ("split", "pathology")


class Figures(Frozen):
    auc: float | None
    breasts: int
    cancers: int
    patients: int
    metrics: Mapping[str, Estimate]


class RunSummary(Figures):
    run: str
    demo: bool
    seen_patients: int  # evaluated here, and also trained on
    groups: Mapping[str, Figures]  # such as source=vindr or density=C
    auc_difference: Estimate | None  # this run's minus the first's


def summarise(
    name: str, predictions: Sequence[Prediction], seen: int, first: Sequence[Prediction] | None
) -> RunSummary:
    """Return the run's figures. `first` holds the predictions of the run to compare it with."""
    return RunSummary(
        **dict(_figures(predictions)),
        run=name,
        demo=predictions[0].run.card.demo,
        seen_patients=seen,
        groups={group: _figures(members) for group, members in _groups(predictions)},
        auc_difference=_auc_difference(predictions, first) if first else None,
    )


def _figures(predictions: Sequence[Prediction]) -> Figures:
    patients, scores = [p.entry.patient for p in predictions], _scores(predictions)
    draws = [scores.measure(weights) for weights in patient_weights(patients)]
    metrics = {name: estimate([draw[name] for draw in draws]) for name in draws[0]}
    cancers = sum(p.entry.label or 0 for p in predictions)
    return Figures(
        auc=metrics["auc"].value,
        breasts=len(patients),
        cancers=cancers,
        patients=len(set(patients)),
        metrics=metrics,
    )


def _auc_difference(ours: Sequence[Prediction], theirs: Sequence[Prediction]) -> Estimate | None:
    """Return the paired difference on the breasts that both runs scored, if there are any."""
    by_breast = {p.entry.breast: p for p in theirs}
    if not (shared := [p for p in ours if p.entry.breast in by_breast]):
        return None
    left, right = _scores(shared), _scores([by_breast[p.entry.breast] for p in shared])
    resamples = patient_weights([p.entry.patient for p in shared])
    return estimate([left.measure(weights)["auc"] - right.measure(weights)["auc"] for weights in resamples])


def _groups(predictions: Sequence[Prediction]) -> Iterator[tuple[str, list[Prediction]]]:
    """Yield each subgroup's name, such as "density=C", and its predictions."""
    columns: dict[str, dict[str, list[Prediction]]] = defaultdict(lambda: defaultdict(list))
    for p in predictions:
        fold = {"fold": p.run.folder.name} if p.run.record.held_out_patients else {}
        for column, value in {**p.entry.extra, **fold}.items():
            columns[column][value].append(p)
    for column, values in sorted(columns.items()):
        if column == "source" or (column not in _NOT_SUBGROUPS and 1 < len(values) <= _MOST_VALUES):
            yield from ((f"{column}={value}", values[value]) for value in sorted(values))


def _scores(predictions: Sequence[Prediction]) -> RankedScores:
    return RankedScores(*np.array([(p.score, p.entry.label, p.flagged) for p in predictions], float).T)
