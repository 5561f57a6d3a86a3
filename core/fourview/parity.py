"""The parity gate's tolerance, and the phantom canary that a loaded model must pass."""

import numpy as np

from fourview.card import Card
from fourview.errors import EngineError
from fourview.pixels.pyramid import Pixels

LOGIT_ABSOLUTE, LOGIT_RELATIVE = 0.1, 0.02
CHANGED_FLAGS = 0.01


def drift(logits: Pixels, reference: Pixels) -> float:
    """The largest move of a logit, as a share of what the gate allows it. Infinite for NaN."""
    shares = np.abs(logits - reference) / (LOGIT_ABSOLUTE + LOGIT_RELATIVE * np.abs(reference))
    return float(np.nan_to_num(shares, nan=np.inf, posinf=np.inf).max())


def canary(card: Card) -> Pixels:
    """A batch of one drawn exam, with a lesion in the first breast. The card records its logits."""
    count, height, width = card.input_shape
    view = np.arange(count, dtype=np.float32)[:, None, None]
    y = np.linspace(-1, 1, height, dtype=np.float32)[:, None]
    x = np.linspace(0, 1, width, dtype=np.float32)
    thickness = np.sqrt(np.clip(1 - x**2 - y**2, 0, 1))
    texture = np.sin(23 * x + 9 * y + view) * np.sin(17 * y - 11 * x) + 0.5 * np.sin(61 * x) * np.sin(37 * y)
    lesion = np.exp(-((x - 0.45) ** 2 + (0.5 * y - 0.1) ** 2) / 0.004) * (view < 2)
    views: Pixels = np.clip(thickness * (150 + 15 * texture) + 110 * lesion, 0, 255).astype(np.uint8)
    return views[None]


def check_canary(card: Card, logits: Pixels) -> None:
    if not drift(logits[0], np.array(card.canary_logits)) <= 1:
        raise EngineError(
            f"{card.model} version {card.version} fails its canary: "
            f"logits {logits[0].tolist()}, expected {list(card.canary_logits)}"
        )
