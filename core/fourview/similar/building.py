"""From a manifest to indexed breasts."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from fourview.data.manifest import Entry, by_study, read_manifest
from fourview.data.studies import listed_study
from fourview.errors import FourviewError
from fourview.exams.preparation import Prepared
from fourview.pixels.loader import Loader
from fourview.similar.index import Breast, Case, Index
from fourview.similar.search import PATHOLOGIES
from fourview.similar.signatures import Signature
from fourview.system.progress import progress
from fourview.types import Side

THUMBNAIL = 96


def build(manifest: Path, path: Path, signature: Signature) -> int:
    """Add the studies that the index lacks, bar the test split. Returns how many breasts that was."""
    index = Index(path) if path.exists() else None
    if index:
        require_signature(index, signature)
    known = index.studies() if index else set()
    entries = [e for e in read_manifest(manifest) if (e.source, e.patient_id, e.study_id) not in known]
    breasts = read_breasts([entry for entry in entries if entry.extra.get("split") != "test"], signature)
    if index:
        index.add(breasts)
    elif breasts:
        Index.create(path, signature.name, breasts)
    else:
        raise FourviewError(f"{manifest} has no labelled breast with the needed views outside the test split")
    return len(breasts)


def require_signature(index: Index, signature: Signature) -> None:
    if index.signature != signature.name:
        raise FourviewError(
            f"{index.path} was built with {index.signature}, not {signature.name}; build a new index"
        )


def read_breasts(entries: Sequence[Entry], signature: Signature) -> list[Breast]:
    def read(rows: list[Entry]) -> list[Breast]:
        study, labelled = listed_study(rows), {row.view.side: row for row in rows if row.label is not None}
        prepared = signature.prepare(study.uid, study.images, loader)
        vectors = {side: found for side, found in signature.vectors(prepared).items() if side in labelled}
        return [
            Breast(_case(labelled[side], side), found, thumbnail(prepared, side))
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
    """The CC view above the MLO view, as PNG."""
    views = np.vstack(prepared.batch(side.views)[0])
    return cv2.imencode(".png", cv2.resize(views, (THUMBNAIL, 2 * THUMBNAIL), interpolation=cv2.INTER_AREA))[
        1
    ].tobytes()


def _case(entry: Entry, side: Side) -> Case:
    pathology = entry.extra.get("pathology", PATHOLOGIES[2 * (entry.label or 0)]).lower()
    if pathology not in PATHOLOGIES or (pathology == "malignant") != entry.label:
        raise FourviewError(
            f"{entry.path}: pathology must be normal, benign or malignant, and agree with the label"
        )
    return Case(entry.source, entry.patient_id, entry.study_id, side, pathology)
