"""Measure how well the malignant share of the similar cases predicts a breast's label."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fourview.data.manifest import read_manifest
from fourview.errors import FourviewError
from fourview.evaluation.metrics import Estimate, RankedScores, estimate, patient_weights
from fourview.similar.index import Index, IndexedBreast, patient_hash
from fourview.similar.indexing import read_breasts
from fourview.similar.search import PATHOLOGIES, KnownClass, Method
from fourview.similar.signatures import Signature
from fourview.types import Array, Frozen

METHODS = {
    "shared-information fusion": Method(),
    "without distance selection": Method(select_distance=False),
    "without fusion": Method("none"),
    "without either": Method("none", select_distance=False),
    "early fusion": Method("early"),
    "score fusion": Method("score"),
}


class SearchFigures(Frozen):
    """These figures judge an index, for each way to search it."""

    auc: float | None  # of the first method, which queries use
    signature: str
    breasts: int
    majority_rate: float  # the accuracy of always giving the commoner label
    methods: Mapping[str, Mapping[str, Estimate]]


def evaluate(index: Index, signature: Signature, manifest: Path, knows_normal: bool = False) -> SearchFigures:
    """Query with the test split, or else with every row, and return the figures of each method."""
    entries = read_manifest(manifest)
    tested = [entry for entry in entries if entry.extra.get("split") == "test"] or entries
    breasts = [breast for breast in read_breasts(tested, signature) if breast.case.side in index.sides]
    if not breasts:
        raise FourviewError(f"{manifest} has no labelled breast to query with")
    labels = np.array([breast.case.pathology == "malignant" for breast in breasts])
    methods = {}
    for name, method in METHODS.items():
        shares = np.array([_malignant_share(index, breast, method, knows_normal) for breast in breasts])
        methods[name] = _figures(shares, labels, [breast.case.patient_id for breast in breasts])
    return SearchFigures(
        auc=next(iter(methods.values()))["auc"].value,
        signature=signature.name,
        breasts=len(breasts),
        majority_rate=round(max(labels.mean(), 1 - labels.mean()), 4),
        methods=methods,
    )


def _malignant_share(index: Index, breast: IndexedBreast, method: Method, knows_normal: bool) -> float:
    known: KnownClass | None = None
    if knows_normal:
        known = "normal" if breast.case.pathology == "normal" else "abnormal"
    side_index = index.sides[breast.case.side]
    found = side_index.search(
        index.project(breast.vectors), patient_hash(breast.case.patient_id), method, known
    )
    return float((side_index.pathologies[found] == PATHOLOGIES.index("malignant")).sum() / max(len(found), 1))


def _figures(shares: Array, labels: Array, patients: list[str]) -> dict[str, Estimate]:
    scores = RankedScores(shares, labels, shares >= 0.5)
    draws = [scores.measure(weights) for weights in patient_weights(patients)]
    return {
        "auc": estimate([draw["auc"] for draw in draws]),
        "accuracy": estimate([draw["accuracy"] for draw in draws]),
        "false_positive_rate": estimate([1 - draw["specificity"] for draw in draws]),
        "false_negative_rate": estimate([1 - draw["sensitivity"] for draw in draws]),
    }
