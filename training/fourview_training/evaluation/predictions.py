"""Score each labelled breast with a run, and write the scores as CSV."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fourview.data.manifest import Entry
from fourview.data.sheets import write_rows
from fourview.models.scoring import sigmoid
from fourview.system.progress import progress
from fourview_training.data.samples import Sample, load_samples
from fourview_training.fitting.predict import predict
from fourview_training.runs import Run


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
    with path.open("w", newline="", encoding="utf-8") as file:
        write_rows(file, [header, *rows])
