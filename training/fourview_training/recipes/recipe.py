"""Read everything that decides how a model is trained from a small TOML file."""

import tomllib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError, field_validator

from fourview.errors import FourviewError, explain
from fourview.pixels.settings import Preprocessing
from fourview.types import Frozen, Kind

ModelName = Literal["fvnet", "dualview"]
MODELS: tuple[ModelName, ...] = ("fvnet", "dualview")

T = TypeVar("T", bound=Frozen)

_RECIPES = files(__package__)


class Augmentation(Frozen):
    horizontal_flip: bool = False
    vertical_flip: bool = True
    smallest_crop: float = Field(0.8, gt=0, le=1)  # as a share of the area
    degrees: float = Field(10, ge=0)
    shift: float = Field(0, ge=0, le=1)
    jitter: float = Field(0.15, ge=0)  # of brightness and contrast
    erasing: float = Field(0, ge=0, le=1)
    swap_sides: bool = True  # FV-Net: both heads then learn from both breasts


class Recipe(Frozen):
    """The defaults are the `default` recipe."""

    backbone: str = "efficientnet_b0.ra_in1k"
    pretrained: bool = True
    frozen_stages: int = Field(4, ge=0)  # counted from the stem; ignored without pretraining
    frozen_norms: bool = True  # keep the pretrained batch statistics
    preprocessing: Preprocessing = Preprocessing()
    accepts: tuple[Kind, ...] = ()  # kinds to train on, besides those that the manifest names
    augmentation: Augmentation = Augmentation()

    attention: bool = True
    attention_heads: int = Field(8, ge=1)
    contrast_weight: float = Field(0.1, ge=0)
    class_weight: float = Field(0.5, gt=0)  # of each breast's loss
    cc_dropout: float = Field(0.3, ge=0, lt=1)
    mlo_dropout: float = Field(0.2, ge=0, lt=1)

    epochs: int = Field(16, ge=1)
    batch_size: int = Field(4, ge=1)
    balanced: bool = True  # upsample, so that half of each batch has cancer
    optimizer: Literal["adam", "adamw"] = "adamw"
    learning_rate: float = Field(5e-5, gt=0)
    mlo_learning_rate: float | None = Field(None, gt=0)
    attention_learning_rate: float | None = Field(3e-5, gt=0)
    head_learning_rate: float | None = Field(5e-4, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    schedule: Literal["cosine", "step", "plateau"] = "cosine"
    warmup: float = Field(0.1, ge=0, lt=1)  # as a share of all steps
    patience: int = Field(0, ge=0)  # above 0: stop early, and keep the best epoch
    mixed_precision: bool = True

    seed: int = Field(0, ge=0, lt=2**32)
    validation_share: float = Field(0.15, gt=0, lt=1)
    specificity: float | None = Field(None, gt=0, lt=1)  # of the operating point; unset: Youden's

    @field_validator("preprocessing")
    @classmethod
    def _can_be_trained_with(cls, settings: Preprocessing) -> Preprocessing:
        if settings.height % 32 or settings.width % 32:
            raise ValueError("height and width must each be a multiple of 32")
        if (settings.fit, settings.resize, settings.facing) != (
            "stretch",
            "smooth",
            "right",
        ) or not settings.scales_as_paper:
            raise ValueError("fit, resize, facing, normalise and bits are for models trained elsewhere")
        return settings


def recipe_names() -> list[str]:
    return sorted(
        {
            "default",
            *(file.name.removesuffix(".toml") for file in _RECIPES.iterdir() if file.name.endswith(".toml")),
        }
    )


def load_recipe(model: ModelName, name: str = "default", overrides: Sequence[str] = ()) -> Recipe:
    """Return the shipped recipe or the file that `name` names; `paper` means that model's paper."""
    return load_settings(Recipe, f"{model}-paper" if name == "paper" else name, overrides)


def change_recipe(recipe: Recipe, overrides: Sequence[str]) -> Recipe:
    """Return a run's recipe, changed by `overrides`."""
    return _with_overrides(Recipe, recipe.model_dump(), overrides, "of the run")


def load_settings(kind: type[T], name: str, overrides: Sequence[str]) -> T:
    """Return the named settings, changed by `overrides` of the form KEY=VALUE."""
    return _with_overrides(kind, _read(name), overrides, name)


def _with_overrides(kind: type[T], settings: dict[str, Any], overrides: Sequence[str], name: str) -> T:
    for override in overrides:
        key, equals, value = (part.strip() for part in override.partition("="))
        if not equals:
            raise FourviewError(f"--set takes KEY=VALUE, not {override!r}")
        for target in ("preprocessing.height", "preprocessing.width") if key == "view_size" else (key,):
            table, _, field = target.rpartition(".")
            if not isinstance(holder := settings.setdefault(table, {}) if table else settings, dict):
                raise FourviewError(f"--set {key}: {table} is not a table")
            holder[field] = _value(value)
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        raise FourviewError(f"recipe {name}: {explain(error)}") from None


def _read(name: str) -> dict[str, Any]:
    if name == "default":
        return {}
    file = _RECIPES / f"{name}.toml" if name in recipe_names() else Path(name)
    if not file.is_file():
        raise FourviewError(f"no recipe {name}; give a TOML file, or one of {', '.join(recipe_names())}")
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise FourviewError(f"recipe {name}: {error}") from None


def _value(text: str) -> object:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
