"""The parity gate's tolerance, and the phantom canaries that a loaded model must pass."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from fourview.errors import CanaryError
from fourview.models.card import Card
from fourview.pixels.preprocess import preprocess
from fourview.pixels.pyramid import halve
from fourview.pixels.scaling import model_input
from fourview.pixels.settings import Preprocessing
from fourview.pixels.source import Source
from fourview.pixels.version import PREPROCESSING_VERSION
from fourview.types import Array

LOGIT_ABSOLUTE, LOGIT_RELATIVE = 0.1, 0.02
CHANGED_FLAGS = 0.01
CANARIES = 4


def drift(logits: Array, reference: Array) -> float:
    """Return the largest move of a logit, as a share of what the gate allows. NaN counts as infinite."""
    shares = np.abs(logits - reference) / (LOGIT_ABSOLUTE + LOGIT_RELATIVE * np.abs(reference))
    return float(np.nan_to_num(shares, nan=np.inf, posinf=np.inf).max())


def canaries(card: Card, count: int = 1, first: int = 0) -> Array:
    """Return a batch of drawn exams, the `CANARIES` in turn. Cards record their logits: never redraw them."""
    views, height, width = card.input_shape
    view = np.arange(views, dtype=np.float32)[:, None, None]
    y = np.linspace(-1, 1, height, dtype=np.float32)[:, None]
    x = np.linspace(0, 1, width, dtype=np.float32)
    thickness = np.sqrt(np.clip(1 - x**2 - y**2, 0, 1))
    lesion = np.exp(-((x - 0.45) ** 2 + (0.5 * y - 0.1) ** 2) / 0.004)
    exams = []
    for number in _numbers(count, first).tolist():
        coarse = np.sin(23 * x + 9 * y + view + number) * np.sin(17 * y - 11 * x)
        tissue = thickness * (150 + 15 * coarse + 7 * np.sin(61 * x) * np.sin(37 * y))
        exams.append(np.clip(tissue + 110 * lesion * (view // 2 == number), 0, 255).astype(np.uint8))
    return np.array(exams) if card.input_type == np.uint8 else np.array(exams) / np.float32(255)


def check_canaries(card: Card, logits: Array, first: int = 0) -> None:
    """Raise CanaryError unless these are the card's logits for the canaries from number `first` on."""
    recorded = np.array(card.canary_logits)[_numbers(len(logits), first)]
    if (moved := drift(logits, recorded)) > 1:
        raise CanaryError(
            f"{card.model} version {card.version} fails its canary, by {moved:.1f} times the limit"
        )


def preprocessed_canary(card: Card) -> Array:
    """Return a batch of one exam, made of a drawn image that has gone through the card's preprocessing."""
    (views, height, _), pixels = card.input_shape, _preprocessed_drawing(card.preprocessing)
    return model_input(np.array([[np.roll(pixels, view * height // 16, axis=0) for view in range(views)]]))


def check_model(card: Card, logits_of: Callable[[Array], Array]) -> None:
    """Raise CanaryError unless the preprocessing and the model together give the recorded logits.

    A card of format 1 records none, so its model is checked alone.
    """
    if not card.preprocessed_canary_logits:
        check_canaries(card, logits_of(canaries(card)))
        return
    moved = drift(logits_of(preprocessed_canary(card)), np.array([card.preprocessed_canary_logits]))
    if moved > 1:
        check_canaries(card, logits_of(canaries(card)))
        raise CanaryError(
            f"{card.model} version {card.version} fails its canary, by {moved:.1f} times the limit, but only "
            f"through the preprocessing: version {PREPROCESSING_VERSION} here does not give what version "
            f"{card.preprocessing_version} gave where the model was added"
        )


def with_canaries(card: Card, run: Callable[[Array], Mapping[str, Array]]) -> Card:
    """Return the card with the shapes of the model's outputs, and with its logits for all the canaries."""
    answers = [run(canaries(card, first=number)) for number in range(CANARIES)]
    measured = {
        "format": 2,
        "output_shapes": {name: value.shape[1:] for name, value in answers[0].items()},
        "canary_logits": [answer["logit"][0].tolist() for answer in answers],
        "preprocessed_canary_logits": run(preprocessed_canary(card))["logit"][0].tolist(),
    }
    return Card.model_validate(dict(card) | measured)


@functools.lru_cache(8)
def _preprocessed_drawing(settings: Preprocessing) -> Array:
    """Return the view of a breast that points left. Cards record its logits: never redraw it."""
    y = np.linspace(-1, 1, 640, dtype=np.float32)[:, None]
    x = np.linspace(1, 0, 512, dtype=np.float32)
    thickness = np.sqrt(np.clip(1 - (x / 0.7) ** 2 - (y / 0.8) ** 2, 0, 1))
    texture = 0.08 * np.sin(33 * x) * np.sin(17 * y + 1) + 0.03 * np.sin(91 * x) * np.sin(57 * y)
    lesion = np.exp(-((x - 0.3) ** 2) / 0.001) * np.exp(-((y - 0.2) ** 2) / 0.003)
    image = 0.02 + np.sqrt(thickness) * (0.55 + texture) + 0.1 * lesion
    return preprocess(Source((len(y), len(x)), functools.partial(halve, image)), settings).pixels


def _numbers(count: int, first: int) -> Array:
    return np.arange(first, first + count) % CANARIES
