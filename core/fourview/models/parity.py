"""The parity gate's tolerance, and the phantom canaries that a loaded model must pass."""

import numpy as np

from fourview.errors import CanaryError
from fourview.models.card import Card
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
    return np.array(exams)


def check_canaries(card: Card, logits: Array, first: int = 0) -> None:
    """Raise CanaryError unless these are the card's logits for the canaries from number `first` on."""
    recorded = np.array(card.canary_logits)[_numbers(len(logits), first)]
    if (moved := drift(logits, recorded)) > 1:
        raise CanaryError(
            f"{card.model} version {card.version} fails its canary, by {moved:.1f} times the limit"
        )


def _numbers(count: int, first: int) -> Array:
    return np.arange(first, first + count) % CANARIES
