"""The settings that say how an image becomes a model's input."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from fourview.types import Frozen

CropRule = Literal["breast", "otsu", "none"]


def _option(default: object) -> Any:
    """Return a field that is written only where it is set, so that cards without it keep their text."""
    return Field(default, exclude_if=lambda value: value == default)


class Preprocessing(Frozen):
    """The size of a view, and how it is cropped and enhanced. A model card carries them."""

    height: int = Field(640, ge=32, le=4096)
    width: int = Field(640, ge=32, le=4096)
    crop: CropRule = "breast"
    clahe_clip: float = Field(1.0, ge=0)  # 0 turns CLAHE off
    percentiles: tuple[float, float] = (5, 99)

    # For models that were trained elsewhere.
    fit: Literal["stretch", "pad"] = _option("stretch")
    resize: Literal["smooth", "area", "linear", "cubic"] = _option("smooth")  # the last three are OpenCV's
    facing: Literal["right", "left"] = _option("right")  # where the nipple points
    normalise: Literal["percentiles", "min-max", "standardise", "none"] = _option("percentiles")
    bits: Literal[8, 16] = _option(8)

    @property
    def scales_as_paper(self) -> bool:
        """Return whether grey levels are scaled as in the FV-Net paper."""
        return self.normalise == "percentiles" and self.bits == 8

    @model_validator(mode="after")
    def _percentiles_rise(self) -> Self:
        if not 0 <= self.percentiles[0] < self.percentiles[1] <= 100:
            raise ValueError("percentiles must rise, from 0 to 100 at most")
        return self
