"""Compute a run's figures: in all, and for each source and subgroup."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fourview.data.manifest import Entry
from fourview.evaluation.metrics import Estimate, RankedScores, estimate, patient_weights
from fourview.evaluation.subgroups import USUAL_COLUMNS, age_band
from fourview.types import Frozen
from fourview_training.evaluation.predictions import Prediction, subgroup_cells

_MOST_VALUES = 12  # a column with more is no subgroup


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
    unscored_breasts: int  # labelled, but in no figure
    unscored_cancers: int  # among those
    groups: Mapping[str, Figures]  # such as source=vindr or density=C
    auc_difference: Estimate | None  # this run's minus the first's


def summarise(
    name: str,
    entries: Sequence[Entry],
    predictions: Sequence[Prediction],
    seen: int,
    first: Sequence[Prediction] | None,
) -> RunSummary:
    """Return the run's figures on the entries. `first` holds the predictions of the run to compare with."""
    scored = {p.entry.breast for p in predictions}
    unscored = {e.breast: e.label for e in entries if e.label is not None and e.breast not in scored}
    return RunSummary(
        **dict(_figures(predictions)),
        run=name,
        demo=predictions[0].run.card.demo,
        seen_patients=seen,
        unscored_breasts=len(unscored),
        unscored_cancers=sum(unscored.values()),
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
        for column, value in subgroup_cells(p.entry, p.run).items():
            columns[column][age_band(value) if column == "age" else value].append(p)
    for column, values in sorted(columns.items()):
        if column == "source" or (
            len(values) > 1 and (column in USUAL_COLUMNS or len(values) <= _MOST_VALUES)
        ):
            yield from ((f"{column}={value}", values[value]) for value in sorted(values))


def _scores(predictions: Sequence[Prediction]) -> RankedScores:
    return RankedScores(*np.array([(p.score, p.entry.label, p.flagged) for p in predictions], float).T)
