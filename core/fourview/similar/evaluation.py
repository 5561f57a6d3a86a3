"""How well the malignant share of the similar cases tells a breast's label."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fourview.data.manifest import read_manifest
from fourview.errors import FourviewError
from fourview.evaluation.metrics import Estimate, Scores, estimate, patient_weights
from fourview.similar.building import read_breasts
from fourview.similar.index import Breast, Index, patient_number
from fourview.similar.search import Method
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


class Report(Frozen):
    auc: float | None  # of the first method, which queries use
    signature: str
    breasts: int
    majority_rate: float  # the accuracy of always giving the commoner label
    methods: Mapping[str, Mapping[str, Estimate]]


def evaluate(index: Index, signature: Signature, manifest: Path, knows_normal: bool = False) -> Report:
    """On the test split, or else on every row. No query finds its own patient."""
    entries = read_manifest(manifest)
    tested = [entry for entry in entries if entry.extra.get("split") == "test"] or entries
    breasts = [breast for breast in read_breasts(tested, signature) if breast.case.side in index.shelves]
    if not breasts:
        raise FourviewError(f"{manifest} has no labelled breast to query with")
    labels = np.array([breast.case.pathology == "malignant" for breast in breasts])
    methods = {}
    for name, method in METHODS.items():
        shares = np.array([_malignant_share(index, breast, method, knows_normal) for breast in breasts])
        methods[name] = _figures(shares, labels, [breast.case.patient_id for breast in breasts])
    return Report(
        auc=next(iter(methods.values()))["auc"].value,
        signature=signature.name,
        breasts=len(breasts),
        majority_rate=round(max(labels.mean(), 1 - labels.mean()), 4),
        methods=methods,
    )


def _malignant_share(index: Index, breast: Breast, method: Method, knows_normal: bool) -> float:
    shelf, normal = index.shelves[breast.case.side], breast.case.pathology == "normal"
    query, patient = index.project(breast.vectors), patient_number(breast.case.patient_id)
    found = shelf.search(
        query, patient, method, None if not knows_normal else "normal" if normal else "abnormal"
    )
    return float((shelf.pathologies[found] == 2).sum() / max(len(found), 1))


def _figures(shares: Array, labels: Array, patients: list[str]) -> dict[str, Estimate]:
    scores = Scores(shares, labels, shares >= 0.5)
    draws = [scores.measure(weights) for weights in patient_weights(patients)]
    return {
        "auc": estimate([draw["auc"] for draw in draws]),
        "accuracy": estimate([draw["accuracy"] for draw in draws]),
        "false_positive_rate": estimate([1 - draw["specificity"] for draw in draws]),
        "false_negative_rate": estimate([1 - draw["sensitivity"] for draw in draws]),
    }
