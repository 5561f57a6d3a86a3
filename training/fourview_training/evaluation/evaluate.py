"""Judge runs on a manifest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

from fourview.data.manifest import Entry, by_study, read_manifest
from fourview.data.splits import listed_splits
from fourview.errors import FourviewError
from fourview.evaluation.join import Joined
from fourview.system.progress import messages
from fourview_training.evaluation.predictions import Prediction, join_predictions, predict_breasts
from fourview_training.evaluation.summary import RunSummary, summarise
from fourview_training.runs import Run, fold_folders, patient_key

Split = Literal["test", "all"]

_MOST_ZEROS = 16


@dataclass(frozen=True)
class Evaluation:
    """An evaluation holds one run's predictions on a manifest, and their figures."""

    runs: Sequence[Run]  # one, or the folds of a cross-validation
    predictions: Sequence[Prediction]
    summary: RunSummary
    joined: Joined  # every exam that it was asked to judge, scored or not
    warnings: Sequence[str]


def evaluate_runs(
    folders: Sequence[Path], manifest: Path, cache: Path | None = None, split: Split | None = None
) -> list[Evaluation]:
    """Return each run's evaluation. Later ones are compared with the first, on the breasts they share.

    Without a `split`, it is the test split if any run trained on this manifest's patients, and else all rows.
    """
    entries = read_manifest(manifest)
    loaded = [[Run.load(path) for path in fold_folders(folder) or [folder]] for folder in folders]
    if split is None:
        is_own_data = any(_seen_patients(run, entries) for runs in loaded for run in runs)
        split = "test" if is_own_data and any("split" in entry.extra for entry in entries) else "all"
    evaluations: list[Evaluation] = []
    for folder, runs in zip(folders, loaded, strict=True):
        predictions, judged, seen = [], [], set()
        for run, rows in zip(runs, _rows_to_judge(runs, entries, split), strict=True):
            found = predict_breasts(run, rows, cache)
            seen |= _seen_patients(run, [p.entry for p in found])
            predictions += found
            judged += rows
        first = evaluations[0].predictions if evaluations else None
        summary = summarise(str(folder), judged, predictions, len(seen), first)
        warnings = list(_warnings(summary, len(by_study(judged)), len(by_study(entries))))
        for warning in warnings:
            messages.print(f"Warning: {warning}")
        joined = join_predictions(str(folder), str(manifest), judged, predictions)
        evaluations.append(Evaluation(runs, predictions, summary, joined, warnings))
    return evaluations


def _warnings(summary: RunSummary, judged: int, listed: int) -> Iterator[str]:
    if seen := summary.seen_patients:
        yield f"{summary.run} trained on {seen} of these patients, which inflates its figures."
    if judged < listed:
        yield f"{summary.run} is judged on the {judged} held-out exams, of the manifest's {listed}."
    if summary.unscored_breasts:
        yield (
            f"Labelled breasts that {summary.run} could not score, and that are in no figure: "
            f"{summary.unscored_breasts}, of which {summary.unscored_cancers} with cancer."
        )


def _seen_patients(run: Run, entries: Iterable[Entry]) -> set[str]:
    """Return the patients that the run trained on, even if a spreadsheet has removed leading zeros.

    A record holds only hashes, so each spelling is tried.
    """
    seen = {*run.record.seen_patients, *(run.record.init.seen_patients if run.record.init else ())}

    def spellings(entry: Entry) -> Iterator[str]:
        bare = entry.patient_id.lstrip("0")
        yield entry.patient
        for name, zeros in product({bare, bare.upper(), bare.lower()}, range(_MOST_ZEROS)):
            yield f"{entry.source}/{'0' * zeros}{name}"

    patients = {entry.patient: entry for entry in entries}
    return {
        name for name, entry in patients.items() if not seen.isdisjoint(map(patient_key, spellings(entry)))
    }


def _rows_to_judge(runs: Sequence[Run], entries: Sequence[Entry], split: Split) -> list[list[Entry]]:
    """Return the rows for each run: the patients that its fold held out, or else the split."""
    splits = listed_splits(entries)
    folds = [set(run.record.held_out_patients) for run in runs]
    shares = [[entry for entry in entries if patient_key(entry.patient) in fold] for fold in folds]
    known = {patient_key(patient) for patient in splits}
    if all(fold and fold <= known for fold in folds):
        if len({run.record.recipe for run in runs}) > 1 or sum(map(len, folds)) > len(set().union(*folds)):
            raise FourviewError(f"the folds in {runs[0].folder.parent} are not of one cross-validation")
        if unjudged := set(runs[0].record.seen_patients).difference(*folds):
            messages.print(f"Warning: {len(unjudged)} patients are in folds that are not among these runs")
        return shares
    if len(runs) > 1:
        raise FourviewError(
            "these folds were made from other data; to judge one on this data, name its folder"
        )
    if split == "all":
        return [list(entries)]
    if "test" not in splits.values():
        raise FourviewError("the manifest has no row in the test split")
    return [[entry for entry in entries if splits[entry.patient] == "test"]]
