"""The settings that say how an image becomes a model's input."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fourview.types import Frozen

CropRule = Literal["breast", "otsu", "none"]


class Preprocessing(Frozen):
    """The size of a view, and how it is cropped and enhanced. A model card carries them."""

    height: int = Field(640, ge=32, le=4096, multiple_of=32)
    width: int = Field(640, ge=32, le=4096, multiple_of=32)
    crop: CropRule = "breast"
    clahe_clip: float = Field(1.0, ge=0)  # 0 turns CLAHE off
    percentiles: tuple[float, float] = (5, 99)

    @model_validator(mode="after")
    def _percentiles_rise(self) -> Self:
        if not 0 <= self.percentiles[0] < self.percentiles[1] <= 100:
            raise ValueError("percentiles must rise, from 0 to 100 at most")
        return self
