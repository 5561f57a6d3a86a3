"""The model card: what a model must be fed, and how to read what it gives back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import ValidationError

from fourview.errors import FourviewError, explain
from fourview.pixels.settings import Preprocessing
from fourview.types import Frozen, Kind

ModelName = Literal["fvnet", "dualview"]
Precision = Literal["f32", "bf16", "f16"]

MODELS: tuple[ModelName, ...] = ("fvnet", "dualview")  # in order of preference
CARD_FILE = "card.json"


class Card(Frozen):
    format: Literal[1] = 1
    model: ModelName
    version: str = ""  # given at export
    backbone: str
    preprocessing: Preprocessing
    accepts: tuple[Kind, ...] = ()
    demo: bool = False
    sources: tuple[str, ...] = ()
    calibrated: bool = False
    threshold: float | None = None  # a score at or above it is flagged
    prevalence: float | None = None
    score_percentiles: tuple[float, ...] = ()  # the 0th to the 100th, on the validation data
    precisions: tuple[Precision, ...] = ()  # those that passed the parity gate
    output_shapes: Mapping[str, tuple[int, ...]] = {}
    canary_logits: tuple[tuple[float, ...], ...] = ()

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """Return the views, height and width of one exam."""
        return 4 if self.model == "fvnet" else 2, self.preprocessing.height, self.preprocessing.width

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

    def save(self, folder: Path) -> None:
        (folder / CARD_FILE).write_text(self.model_dump_json(indent=2) + "\n")
