"""Turn a manifest into the samples that a model takes, assembled and preprocessed as in serving."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fourview.data.manifest import Entry, by_study
from fourview.data.studies import listed_study
from fourview.errors import FourviewError
from fourview.exams.preparation import prepare
from fourview.models.card import Card
from fourview.models.scoring import plan
from fourview.system.progress import messages, progress
from fourview.types import Array, Kind, View
from fourview_training.data.cache import CachingLoader, read_view


@dataclass(frozen=True)
class Sample:
    """A sample is what a model scores at once: a four-view exam, or one breast."""

    breasts: tuple[Entry, ...]  # a labelled row for each side
    passes: tuple[tuple[Path, ...], ...]  # cached views
    pixel_digest: bytes  # of those views
    kinds: frozenset[Kind] = frozenset()  # those among its images, besides real 2D

    @property
    def patient(self) -> str:
        return self.breasts[0].patient

    @property
    def labels(self) -> list[int]:
        return [entry.label or 0 for entry in self.breasts]

    def pixels(self) -> Array:
        """Return the views from the cache, as (passes, views, height, width)."""
        return np.array([[read_view(file).pixels for file in row] for row in self.passes])


def load_samples(entries: Sequence[Entry], card: Card, cache: Path | None = None) -> list[Sample]:
    """Return the samples, with their views cached, and print what is left out and why."""
    studies = by_study(entries)
    samples: list[Sample] = []
    dropped: Counter[str] = Counter()
    with CachingLoader(cache) as loader, ThreadPoolExecutor(loader.workers) as threads:
        outcomes = threads.map(lambda study: _study_samples(study, card, loader), studies)
        for found, reasons in progress(outcomes, "Preprocessing studies", len(studies)):
            samples += found
            dropped.update(reasons)
    for reason, count in dropped.most_common():
        messages.print(f"  left out {count} {reason}")
    if not samples:
        needed = "a study with all four views" if card.model == "fvnet" else "a breast with both views"
        raise FourviewError(f"{card.model} needs {needed} and labels, and the data has none")
    return samples


def _study_samples(entries: list[Entry], card: Card, loader: CachingLoader) -> tuple[list[Sample], list[str]]:
    """Return one study's samples, and a reason for each thing that is left out."""
    study = listed_study(entries)
    if card.model == "fvnet" and len({entry.view for entry in entries}) < len(View):
        return [], ["studies: a view is missing"]
    prepared = prepare(study.uid, study.images, card.preprocessing, card.accepts, loader)
    exam = prepared.exam
    reasons = [f"images: {image.reason}" for image in exam.skipped]
    labelled = {entry.view.side: entry for entry in entries if entry.label is not None}
    jobs = plan(exam, {card.model: card})
    samples = []
    for job in jobs:
        if all(side in labelled for side in job.sides):
            rows = exam.passes(job.views)
            passes = tuple(
                tuple(loader.file(image.path, card.preprocessing) for image in row) for row in rows
            )
            digest = hashlib.sha256(prepared.batch(job.views).data).digest()
            breasts = tuple(labelled[side] for side in job.sides)
            samples.append(Sample(breasts, passes, digest, frozenset(exam.kinds(job.sides))))
        else:
            reasons.append("samples: a breast has no label")
    if not jobs:
        reasons.append("studies: a view is missing")
    return samples, reasons
