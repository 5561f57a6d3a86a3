"""The model card: what a model must be fed, and how to read what it gives back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from fourview.errors import FourviewError, explain
from fourview.image import Kind

ModelName = Literal["fvnet", "dualview"]
Precision = Literal["f32", "bf16", "f16"]

MODELS: tuple[ModelName, ...] = ("fvnet", "dualview")  # in order of preference
CARD_FILE = "card.json"


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=(), allow_inf_nan=False)


class Preprocessing(Frozen):
    height: int = Field(640, ge=32, le=4096, multiple_of=32)
    width: int = Field(640, ge=32, le=4096, multiple_of=32)
    crop: Literal["breast", "otsu", "none"] = "breast"
    clahe_clip: float = Field(1.0, ge=0)  # 0 turns CLAHE off
    percentiles: tuple[float, float] = (5, 99)

    @model_validator(mode="after")
    def _percentiles_rise(self) -> Self:
        if not 0 <= self.percentiles[0] < self.percentiles[1] <= 100:
            raise ValueError("percentiles must rise, from 0 to 100 at most")
        return self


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
        return 4 if self.model == "fvnet" else 2, self.preprocessing.height, self.preprocessing.width

    def percentile(self, score: float) -> float | None:
        """The score's rank among the validation scores, which compares across models."""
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
