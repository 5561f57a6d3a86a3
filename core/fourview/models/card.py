"""The model card: what a model must be fed, and how to read what it gives back."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import AfterValidator, Field, ValidationError, model_validator

from fourview.errors import FourviewError, explain
from fourview.models.calibration import Calibration, Scaling
from fourview.pixels.settings import Preprocessing
from fourview.pixels.version import PREPROCESSING_VERSION
from fourview.types import Frozen, Kind

Takes = Literal["exam", "breast", "view"]  # in order of preference
Precision = Literal["f32", "bf16", "f16"]

CARD_FILE = "card.json"
MAX_BATCH = 8
STUDY_MODEL = "study"  # Triton's model that takes DICOM files

# Format 1 knew two models, and left unsaid what their names implied.
_FORMAT_1 = {
    "fvnet": {"takes": "exam", "features_by_view": False, "preprocessing_version": 1},
    "dualview": {"takes": "breast", "features_by_view": True, "preprocessing_version": 1},
}
_SINCE_FORMAT_2 = {
    "takes",
    "features_by_view",
    "preprocessing_version",
    "preprocessed_canary_logits",
    "max_batch",
}


def is_model_name(name: str) -> bool:
    """Return whether the name is safe for a folder, a URL and Triton, and is not taken."""
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name)) and name.lower() != STUDY_MODEL


def _require_model_name(name: str) -> str:
    if not is_model_name(name):
        raise ValueError(
            "a model's name has 1 to 64 letters, digits, - and _, begins with a letter or digit, "
            f"and is not {STUDY_MODEL!r}"
        )
    return name


ModelName = Annotated[str, AfterValidator(_require_model_name)]


class Card(Frozen):
    format: Literal[1, 2] = 2
    model: ModelName
    version: str = ""  # given by the repository
    takes: Takes  # a model of one view is wrapped, so that its graph too takes a breast
    backbone: str
    preprocessing: Preprocessing
    preprocessing_version: int = PREPROCESSING_VERSION
    accepts: tuple[Kind, ...] = ()
    demo: bool = False
    sources: tuple[str, ...] = ()
    calibrated: bool = False
    threshold: float | None = None  # a score at or above it is flagged
    prevalence: float | None = None
    score_percentiles: tuple[float, ...] = ()  # the 0th to the 100th, on the validation or calibration data
    calibration: Calibration | None = Field(None, exclude_if=lambda value: value is None)  # at a site
    precisions: tuple[Precision, ...] = ()  # those that passed the parity gate
    max_batch: int = Field(MAX_BATCH, ge=1, le=MAX_BATCH)  # the most exams that the graph is given at once
    output_shapes: Mapping[str, tuple[int, ...]] = {}  # `logit`, and perhaps `heatmap` and `features`
    features_by_view: bool = False  # whether a breast's features are its CC view's, and then its MLO view's
    canary_logits: tuple[tuple[float, ...], ...] = ()
    preprocessed_canary_logits: tuple[float, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _complete_format_1(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("format") == 1:
            return _FORMAT_1.get(str(fields.get("model")), {}) | fields
        return fields

    @property
    def rank(self) -> int:
        """Return 0 for a model that takes most of an exam, and more for one that takes less."""
        return get_args(Takes).index(self.takes)

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """Return the views, height and width of one exam."""
        return 4 if self.takes == "exam" else 2, self.preprocessing.height, self.preprocessing.width

    @property
    def weights_version(self) -> str:
        """Return the version that brought these weights. A calibration does not change them."""
        return self.calibration.weights_version if self.calibration else self.version

    @property
    def weights_hash(self) -> str:
        """Return a hash of that version's canary logits, which tells repositories apart."""
        if self.calibration:
            return self.calibration.weights_hash
        return hashlib.sha256(repr(self.canary_logits).encode()).hexdigest()[:8]

    @property
    def scaling(self) -> Scaling:
        return self.calibration.scaling if self.calibration else Scaling()

    @property
    def gives_probability(self) -> bool:
        """Return whether a score is a probability of cancer in a site's own screening population."""
        return bool(self.calibration and self.calibration.gives_probability)

    @property
    def input_type(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.preprocessing.bits == 8 else np.float32)

    def percentile(self, score: float) -> float | None:
        """Return the score's rank among the validation scores, which can be compared across models."""
        if not self.score_percentiles:
            return None
        ranks = np.linspace(0, 100, len(self.score_percentiles))
        return round(float(np.interp(score, self.score_percentiles, ranks)), 1)

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / CARD_FILE
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise FourviewError(
                f"{path} is not a model card that this version reads: {explain(error)}"
            ) from None

    def to_json(self, indent: int | None = None) -> str:
        """Return the card in its own format. Journals and Triton's clients know it by this text."""
        return self.model_dump_json(indent=indent, exclude=_SINCE_FORMAT_2 if self.format == 1 else None)

    def save(self, folder: Path) -> None:
        (folder / CARD_FILE).write_text(self.to_json(indent=2) + "\n", "utf-8")


Cards = Mapping[str, Card]  # by model


def by_preference(cards: Cards) -> Cards:
    """Return the cards in order: models that take more of an exam first, and equal ones by name."""
    return dict(sorted(cards.items(), key=lambda item: (item[1].rank, item[0].lower(), item[0])))
