"""Score each labelled breast with a run, and write the scores as CSV."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fourview.data.manifest import Entry, by_study
from fourview.data.sheets import write_rows
from fourview.evaluation.join import Joined, join
from fourview.evaluation.outcomes import read_outcomes
from fourview.evaluation.scores import read_scores
from fourview.models.scoring import sigmoid
from fourview.result import DEMO_NOTICE
from fourview.system.private_files import create_private
from fourview.system.progress import progress
from fourview.types import Side, View
from fourview_training.data.samples import Sample, load_samples
from fourview_training.fitting.predict import predict
from fourview_training.runs import Run

_NOT_SUBGROUPS = re.compile(r"^(split|pathology|accession)$|(^|_)(date|diagnosed)(_|$)")


@dataclass(frozen=True)
class Prediction:
    run: Run
    sample: Sample
    entry: Entry
    score: float

    @property
    def flagged(self) -> bool:
        """Return whether the score reaches the threshold that the run's validation data gave."""
        return self.score >= (0.5 if self.run.card.threshold is None else self.run.card.threshold)


def predict_breasts(run: Run, entries: Sequence[Entry], cache: Path | None) -> list[Prediction]:
    samples = load_samples(entries, run.card, cache)
    scores = sigmoid(predict(run.network(), progress(samples, "Scoring")))
    return [
        Prediction(run, sample, entry, float(score))
        for sample, row in zip(samples, scores, strict=True)
        for entry, score in zip(sample.breasts, row, strict=True)
    ]


def join_predictions(
    run: str, manifest: str, entries: Sequence[Entry], predictions: Sequence[Prediction]
) -> Joined:
    """Return the predictions with the entries' labels and columns, as `validate` would join them."""
    by_breast = {p.entry.breast: p for p in predictions}
    scores, outcomes = [], []
    for study in by_study(entries):
        ids = {"patient_id": study[0].patient, "study_id": study[0].study_id}
        row: dict[str, object] = {**ids, "notices": DEMO_NOTICE if predictions[0].run.card.demo else ""}
        for side in Side:
            if found := by_breast.get((study[0].patient, study[0].study_id, side)):
                row |= {f"{side.word}_score": found.score, f"{side.word}_flagged": found.flagged}
            elif len({entry.view for entry in study}) < len(View):
                row[f"{side.word}_reason"] = "a view is missing"
            else:
                row[f"{side.word}_reason"] = "an image is unusable, or a breast has no label"
            if listed := [entry for entry in study if entry.view.side == side]:
                entry = next((entry for entry in listed if entry.label is not None), listed[0])
                columns = subgroup_cells(entry, found.run if found else None)
                outcomes.append({**columns, **ids, "laterality": side, "label": entry.label})
        scores.append(row)
    return join(read_scores(scores, run), read_outcomes(outcomes, name=manifest))


def subgroup_cells(entry: Entry, run: Run | None) -> dict[str, str]:
    """Return the entry's cells that may divide the figures, and the fold that scored it."""
    cells = {name: cell for name, cell in entry.extra.items() if not _NOT_SUBGROUPS.search(name)}
    return cells | {"fold": run.folder.name} if run and run.record.held_out_patients else cells


def write_predictions(predictions: Sequence[Prediction], path: Path) -> None:
    header = ("run", "source", "patient_id", "study_id", "laterality", "label", "score", "flagged")
    rows = [
        (
            str(p.run.folder),
            p.entry.source,
            p.entry.patient_id,
            p.entry.study_id,
            p.entry.view.side,
            p.entry.label,
            p.score,
            int(p.flagged),
        )
        for p in predictions
    ]
    with create_private(path) as file:
        write_rows(file, [header, *rows])
