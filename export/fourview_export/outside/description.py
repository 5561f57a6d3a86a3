"""The TOML card in which a user describes an outside model."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, ValidationError

from fourview.errors import FourviewError, explain
from fourview.models.card import ModelName, Takes
from fourview.pixels.settings import Preprocessing
from fourview.types import Frozen, Kind


class Input(Frozen):
    """What the graph is fed: (grey - mean) / std, where grey runs from 0 to 1."""

    mean: float | tuple[float, ...] = 0  # or one for each channel of a view
    std: PositiveFloat | tuple[PositiveFloat, ...] = 1
    views: tuple[str, ...] = ()  # in the order that the graph takes them


class Output(Frozen):
    """Where the graph gives its answer. A pair is the left breast's, and then the right's."""

    kind: Literal["logit", "probability", "softmax"] = "logit"
    name: str | tuple[str, str] | None = None
    index: NonNegativeInt | tuple[NonNegativeInt, NonNegativeInt] | None = None


class Description(Frozen):
    name: ModelName
    onnx: Path
    takes: Takes
    combine: Literal["max", "mean"] = "max"  # the scores of a breast's two views
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    accepts: tuple[Kind, ...] = ()
    input: Input = Input()
    output: Output = Output()
    preprocessing: Preprocessing = Preprocessing()

    @classmethod
    def load(cls, path: Path) -> Self:
        """Return what the file says, with the graph's path made relative to the working directory."""
        try:
            described = cls.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
        except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
            raise FourviewError(f"{path} is not a TOML card in UTF-8: {error}") from None
        except ValidationError as error:
            raise FourviewError(f"{path}: {explain(error)}") from None
        return described.model_copy(update={"onnx": path.parent / described.onnx})
