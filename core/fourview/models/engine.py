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
    """Something that runs models. `cards` describes those that are in service."""

    cards: Cards

    def infer(self, card: Card, views: Array) -> Inference:
        """Run the very version that `card` describes on a batch of exams, or raise EngineError."""
        answer = self._run(card, views)
        if answer.logit.shape != (len(views), views.shape[1] // 2) or not np.isfinite(answer.logit).all():
            raise EngineError(f"{card.model} gave no finite score")
        return answer

    def check(self) -> None:
        """Raise EngineError unless every model gives its canary's logits. Then bring `cards` up to date."""
        cards = self._offered_cards()
        for card in cards.values():
            check_canaries(card, self.infer(card, canaries(card)).logit)
        self.cards = cards

    def refresh(self) -> None:  # noqa: B027  (optional)
        """Take up newly activated versions."""

    def close(self) -> None:  # noqa: B027  (optional)
        """Close any connection."""

    def _offered_cards(self) -> Cards:
        """Return the cards of the models that could run now, checked or not."""
        return self.cards

    @abstractmethod
    def _run(self, card: Card, views: Array) -> Inference:
        """Return the model's outputs, unchecked."""
