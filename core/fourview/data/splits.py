"""Split data by patient, stratified by source and label, and fixed by a seed."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fourview.data.manifest import Entry
from fourview.errors import FourviewError


def make_folds(entries: Iterable[Entry], count: int, seed: int) -> list[set[str]]:
    """Return the patients of each of `count` folds."""
    patients = _stratified_order(entries, seed)
    if not 2 <= count <= len(patients):
        raise FourviewError(f"cannot make {count} folds of {len(patients)} patients")
    return [set(patients[fold::count]) for fold in range(count)]


def draw_patients(entries: Iterable[Entry], share: float, seed: int) -> set[str]:
    """Return that share of the patients, drawn evenly from every stratum."""
    patients = _stratified_order(entries, seed)
    return {
        patient for i, patient in enumerate(patients) if int((i + 1) * share + 0.5) > int(i * share + 0.5)
    }


def listed_splits(entries: Iterable[Entry]) -> dict[str, str]:
    """Return each patient's split as the manifest gives it, or `train` where it gives none."""
    splits: dict[str, str] = {}
    for entry in entries:
        split = entry.extra.get("split", "train")
        if splits.setdefault(entry.patient, split) != split:
            raise FourviewError(
                f"patient {entry.patient_id} is in both the {splits[entry.patient]} and {split} splits"
            )
    return splits


def with_splits(entries: Sequence[Entry], splits: Mapping[str, str]) -> list[Entry]:
    """Return the entries, with each patient's split in their `split` column."""
    return [replace(entry, extra={**entry.extra, "split": splits[entry.patient]}) for entry in entries]


def _stratified_order(entries: Iterable[Entry], seed: int) -> list[str]:
    """Return the patients by stratum, shuffled within each in a way that the rows' order cannot change."""
    strata: dict[str, tuple[str, bool]] = defaultdict(lambda: ("", False))
    for entry in entries:
        strata[entry.patient] = entry.source, strata[entry.patient][1] or entry.label == 1
    return sorted(strata, key=lambda name: (strata[name], hashlib.sha256(f"{seed}/{name}".encode()).digest()))
