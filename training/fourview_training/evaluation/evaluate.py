"""Judge runs on a manifest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fourview.data.manifest import Entry, read_manifest
from fourview.data.splits import listed_splits
from fourview.errors import FourviewError
from fourview.system.progress import messages
from fourview_training.evaluation.predictions import Prediction, predict_breasts
from fourview_training.evaluation.summary import RunSummary, summarise
from fourview_training.runs import Run, fold_folders, patient_key


@dataclass(frozen=True)
class Evaluation:
    """An evaluation holds one run's predictions on a manifest, and their figures."""

    runs: Sequence[Run]  # one, or the folds of a cross-validation
    predictions: Sequence[Prediction]
    summary: RunSummary


def evaluate_runs(folders: Sequence[Path], manifest: Path, cache: Path | None = None) -> list[Evaluation]:
    """Return each run's evaluation. Later ones are compared with the first, on the breasts they share."""
    entries = read_manifest(manifest)
    evaluations: list[Evaluation] = []
    for folder in folders:
        runs = [Run.load(path) for path in fold_folders(folder) or [folder]]
        predictions, seen = [], set()
        for run, rows in zip(runs, _rows_to_judge(runs, entries), strict=True):
            found = predict_breasts(run, rows, cache)
            seen |= {patient_key(p.entry.patient) for p in found} & {
                *run.record.seen_patients,
                *(run.record.init.seen_patients if run.record.init else ()),
            }
            predictions += found
        if seen:
            messages.print(
                f"Warning: {folder} trained on {len(seen)} of these patients, which inflates its figures"
            )
        first = evaluations[0].predictions if evaluations else None
        evaluations.append(
            Evaluation(runs, predictions, summarise(str(folder), predictions, len(seen), first))
        )
    return evaluations


def _rows_to_judge(runs: Sequence[Run], entries: Sequence[Entry]) -> list[list[Entry]]:
    """Return the rows for each run: the patients that its fold held out, else the test split, else all."""
    splits = listed_splits(entries)
    folds = [set(run.record.held_out_patients) for run in runs]
    shares = [[entry for entry in entries if patient_key(entry.patient) in fold] for fold in folds]
    known = {patient_key(patient) for patient in splits}
    if all(fold and fold <= known for fold in folds):
        if len({run.record.recipe for run in runs}) > 1 or sum(map(len, folds)) > len(set().union(*folds)):
            raise FourviewError(f"the folds in {runs[0].folder.parent} are not of one cross-validation")
        if unjudged := set(runs[0].record.seen_patients).difference(*folds):
            messages.print(f"Warning: {len(unjudged)} patients are in folds that are not among these runs")
        messages.print(
            f"Judging on the {sum(map(len, folds))} held-out patients, of the manifest's {len(known)}"
        )
        return shares
    if len(runs) > 1:
        raise FourviewError(
            "these folds were made from other data; to judge one on this data, name its folder"
        )
    if not any("split" in entry.extra for entry in entries):
        return [list(entries)]
    if "test" not in splits.values():
        raise FourviewError("the manifest has a split column, but no row in the test split")
    return [[entry for entry in entries if splits[entry.patient] == "test"]]
