"""Describe a breast by two vectors that can be compared: one for its CC view and one for its MLO view."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from curvelets.numpy import UDCT

from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.exams.preparation import Prepared, prepare
from fourview.models.card import Card
from fourview.models.engine import Engine
from fourview.models.scoring import plan
from fourview.pixels.loader import Loader
from fourview.pixels.settings import Preprocessing
from fourview.types import Array, Side

CURVELET = "curvelet"
_CURVELET_VIEW = Preprocessing(height=256, width=256)
_SCALES = 4


class Signature(Protocol):
    """A signature is one way to turn views into vectors."""

    @property
    def name(self) -> str:
        """Return a name that is equal only for signatures whose vectors can be compared."""

    def prepare(self, study_uid: str, images: Sequence[Image], loader: Loader) -> Prepared: ...

    def vectors(self, prepared: Prepared) -> dict[Side, Array]:
        """Return (2, attributes) for each breast that has both views, from their newest images."""


class Curvelets:
    """This signature describes a view's texture, and needs no model."""

    name = CURVELET

    def prepare(self, study_uid: str, images: Sequence[Image], loader: Loader) -> Prepared:
        return prepare(study_uid, images, _CURVELET_VIEW, (), loader)

    def vectors(self, prepared: Prepared) -> dict[Side, Array]:
        exam = prepared.exam
        whole = [side for side in Side if not exam.missing(side) and not exam.refusal]
        return {
            side: np.array([curvelet_moments(view) for view in prepared.batch(side.views)[0]])
            for side in whole
        }


@dataclass(frozen=True)
class ModelFeatures:
    """This signature uses a model's pooled features."""

    engine: Engine
    card: Card

    @property
    def name(self) -> str:
        """Return the name of the weights. A calibration keeps it, since it changes no feature."""
        return f"{self.card.model} version {self.card.weights_version} ({self.card.weights_hash})"

    def prepare(self, study_uid: str, images: Sequence[Image], loader: Loader) -> Prepared:
        return prepare(study_uid, images, self.card.preprocessing, self.card.accepts, loader)

    def vectors(self, prepared: Prepared) -> dict[Side, Array]:
        """Return each breast's features. Where a model pools both views, its one vector serves for both."""
        found = {}
        for job in plan(prepared.exam, {self.card.model: self.card}):
            features = self.engine.infer(self.card, prepared.batch(job.views)[:1]).features
            if features is None:
                raise FourviewError(f"{self.card.model} has no features; use the signature {CURVELET}")
            for side, vector in zip(job.sides, features[0], strict=True):
                found[side] = vector.reshape(2, -1) if self.card.features_by_view else np.stack([vector] * 2)
        return found


def curvelet_moments(view: Array) -> Array:
    """Return the mean, deviation, skewness and kurtosis of the coefficients' magnitudes, at four scales."""
    moments = []
    for scale in _transform(view.shape).forward(view / 255):
        magnitudes = np.abs(np.concatenate([wedge.ravel() for direction in scale for wedge in direction]))
        mean, deviation = magnitudes.mean(), magnitudes.std()
        standard = (magnitudes - mean) / max(deviation, 1e-12)
        squared = standard * standard
        moments += [mean, deviation, (squared * standard).mean(), (squared * squared).mean()]
    return np.array(moments, np.float32)


@functools.cache
def _transform(shape: tuple[int, ...]) -> Any:
    return UDCT(shape, num_scales=_SCALES)
