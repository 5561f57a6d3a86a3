"""Put a manifest's breasts into an index, each with its vectors and thumbnail."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from fourview.data.manifest import Entry, by_study, read_manifest
from fourview.data.sheets import loose_spelling
from fourview.data.studies import listed_study
from fourview.errors import FourviewError
from fourview.exams.preparation import Prepared
from fourview.pixels.loader import Loader
from fourview.similar.index import Case, Index, IndexedBreast
from fourview.similar.search import PATHOLOGIES
from fourview.similar.signatures import Signature
from fourview.system.progress import progress
from fourview.types import Side

THUMBNAIL_WIDTH = 96


def index_manifest(manifest: Path, path: Path, signature: Signature) -> int:
    """Add the studies that the index lacks, except the test split, and return the number of new breasts."""
    index = Index(path) if path.exists() else None
    if index:
        require_signature(index, signature)
    known = {(loose_spelling(source), *ids) for source, *ids in index.studies()} if index else set()
    entries = [
        e
        for e in read_manifest(manifest)
        if (loose_spelling(e.source), e.patient_id, e.study_id) not in known
    ]
    breasts = read_breasts([entry for entry in entries if entry.extra.get("split") != "test"], signature)
    if index:
        index.add(breasts)
    elif breasts:
        Index.create(path, signature.name, breasts)
    else:
        raise FourviewError(f"{manifest} has no labelled breast with the needed views outside the test split")
    return len(breasts)


def require_signature(index: Index, signature: Signature) -> None:
    """Refuse an index that was built with another signature."""
    if index.signature != signature.name:
        raise FourviewError(
            f"{index.path} was built with {index.signature}, not {signature.name}; build a new index"
        )


def read_breasts(entries: Sequence[Entry], signature: Signature) -> list[IndexedBreast]:
    """Return each labelled breast that has the views which the signature needs."""

    def read(rows: list[Entry]) -> list[IndexedBreast]:
        study, labelled = listed_study(rows), {row.view.side: row for row in rows if row.label is not None}
        prepared = signature.prepare(study.uid, study.images, loader)
        vectors = {side: found for side, found in signature.vectors(prepared).items() if side in labelled}
        return [
            IndexedBreast(_case(labelled[side], side), found, thumbnail(prepared, side))
            for side, found in vectors.items()
        ]

    studies = by_study(entries)
    with Loader() as loader, ThreadPoolExecutor(loader.workers) as threads:
        return [
            breast
            for found in progress(threads.map(read, studies), "Reading studies", len(studies))
            for breast in found
        ]


def thumbnail(prepared: Prepared, side: Side) -> bytes:
    """Return a small PNG of the CC view above the MLO view."""
    views = np.vstack(prepared.batch(side.views)[0])
    small = cv2.resize(views, (THUMBNAIL_WIDTH, 2 * THUMBNAIL_WIDTH), interpolation=cv2.INTER_AREA)
    return cv2.imencode(".png", small)[1].tobytes()


def _case(entry: Entry, side: Side) -> Case:
    pathology = entry.extra.get("pathology", "malignant" if entry.label else "normal").lower()
    if pathology not in PATHOLOGIES or (pathology == "malignant") != entry.label:
        raise FourviewError(
            f"{entry.path}: pathology must be normal, benign or malignant, and agree with the label"
        )
    return Case(entry.source, entry.patient_id, entry.study_id, side, pathology)
