"""Find the similar cases of a study's breasts, and draw them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.models.engine import Engine
from fourview.pixels.loader import Loader
from fourview.similar.index import Case, Index, patient_hash
from fourview.similar.indexing import THUMBNAIL_WIDTH, require_signature, thumbnail
from fourview.similar.search import PATHOLOGIES, K, KnownClass
from fourview.similar.signatures import CURVELET, Curvelets, ModelFeatures, Signature
from fourview.types import Array, Frozen, Side

_COLOURS = {"normal": (150, 200, 125), "benign": (110, 195, 230), "malignant": (128, 144, 255)}  # BGR


class Neighbours(Frozen):
    """These are one breast's similar cases."""

    shares: Mapping[str, float]  # by pathology
    cases: Sequence[Case]


class Similar(Frozen):
    """These are the similar cases of a study's breasts."""

    study_uid: str
    signature: str
    breasts: Mapping[Side, Neighbours]  # those with both views
    picture: str | None = None


@dataclass(frozen=True)
class Answer:
    """An answer holds a study's similar cases, and a picture of them."""

    similar: Similar
    png: bytes | None  # a row for each breast: itself, then its similar cases


def signature_of(index: Index, engine: Engine | None) -> Signature:
    """Return the signature that built the index, and refuse another model or version."""
    signature: Signature = Curvelets()
    if index.signature != CURVELET:
        if not (engine and (card := engine.cards.get(index.signature.partition(" ")[0]))):
            raise FourviewError(f"{index.path} needs {index.signature}; give its --repository")
        signature = ModelFeatures(engine, card)
    require_signature(index, signature)
    return signature


def find_similar(
    index: Index,
    signature: Signature,
    study_uid: str,
    images: Sequence[Image],
    loader: Loader,
    known: KnownClass | None = None,
) -> Answer:
    """Return the similar cases of each breast that has the needed views, among other patients."""
    prepared = signature.prepare(study_uid, images, loader)
    patient = patient_hash(next((image.patient_id for image in prepared.exam.images), ""))
    breasts, rows = {}, []
    for side, vectors in signature.vectors(prepared).items():
        side_index = index.sides.get(side)
        if side_index and (
            found := index.cases(
                side_index.ids[side_index.search(index.project(vectors), patient, known=known)]
            )
        ):
            cases = [case for case, _ in found]
            shares = {
                name: sum(case.pathology == name for case in cases) / len(cases) for name in PATHOLOGIES
            }
            breasts[side] = Neighbours(shares=shares, cases=cases)
            rows.append(
                _picture_row(
                    [(f"{side} query", thumbnail(prepared, side)), *((c.pathology, png) for c, png in found)]
                )
            )
    png = cv2.imencode(".png", np.vstack(rows))[1].tobytes() if rows else None
    return Answer(Similar(study_uid=study_uid, signature=signature.name, breasts=breasts), png)


def _picture_row(cells: Sequence[tuple[str, bytes]]) -> Array:
    step = THUMBNAIL_WIDTH + 6
    row = np.zeros((2 * THUMBNAIL_WIDTH + 28, step * (K + 1), 3), np.uint8)
    for number, (caption, png) in enumerate(cells):
        row[22:-6, number * step :][:, :THUMBNAIL_WIDTH] = cv2.imdecode(
            np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR
        )
        colour = _COLOURS.get(caption, (255, 255, 255))
        cv2.putText(row, caption, (number * step, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)
    return row
