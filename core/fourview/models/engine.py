"""One interface to the models, whether they run here or in Triton."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fourview.errors import EngineError
from fourview.models.card import Card, ModelName
from fourview.models.parity import canaries, check_canaries
from fourview.types import Array

Cards = Mapping[ModelName, Card]


class Inference(NamedTuple):
    logit: Array  # (batch, breasts)
    heatmap: Array  # (batch, views, h, w)
    features: Array  # (batch, breasts, F)


class Engine(ABC):
    cards: Cards

    def infer(self, card: Card, views: Array) -> Inference:
        """By the very version that `card` describes, or not at all."""
        answer = self._run(card, views)
        if answer.logit.shape != (len(views), views.shape[1] // 2) or not np.isfinite(answer.logit).all():
            raise EngineError(f"{card.model} gave no finite score")
        return answer

    def check(self) -> None:
        """Raise EngineError unless every model answers a real request rightly."""
        cards = self._offered()
        for card in cards.values():
            check_canaries(card, self.infer(card, canaries(card)).logit)
        self.cards = cards

    def refresh(self) -> None:  # noqa: B027  (optional)
        """Take up newly activated versions."""

    def close(self) -> None:  # noqa: B027  (optional)
        """Let go of any connection."""

    def _offered(self) -> Cards:
        return self.cards

    @abstractmethod
    def _run(self, card: Card, views: Array) -> Inference: ...
