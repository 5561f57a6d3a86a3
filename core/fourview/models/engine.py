"""One interface to the models, whether they run here or in Triton."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from fourview.errors import EngineError, NoModelError
from fourview.models.card import Card, Cards
from fourview.models.failures import Failure
from fourview.models.parity import check_model
from fourview.types import Array

__all__ = ["Cards", "Engine", "Inference"]


class Inference(NamedTuple):
    logit: Array  # (batch, breasts)
    heatmap: Array | None = None  # (batch, views, h, w)
    features: Array | None = None  # (batch, breasts, F)
    runtime: str | None = None  # the library, precision and device that ran it


class Engine(ABC):
    """Something that runs models. `refresh` brings these attributes up to date."""

    cards: Cards  # the live models
    shadows: Cards = MappingProxyType({})  # `infer` takes these too, but `check` does not depend on them
    failures: Sequence[Failure] = ()  # of the versions that have a role now, and cannot take it

    @cached_property
    def _last_runtimes(self) -> dict[tuple[str, str], str | None]:
        return {}

    def runtime(self, card: Card) -> str | None:
        """Return the library, precision and device that last ran this version, if that is known."""
        return self._last_runtimes.get((card.model, card.version))

    def infer(self, card: Card, views: Array) -> Inference:
        """Run the very version that `card` describes on a batch of exams, or raise EngineError."""
        if len(views) > card.max_batch:
            parts = [
                self.infer(card, views[i : i + card.max_batch]) for i in range(0, len(views), card.max_batch)
            ]
            joined = {name: np.concatenate([getattr(p, name) for p in parts]) for name in card.output_shapes}
            return Inference(**joined, runtime=parts[0].runtime)
        answer = self._run(card, views)
        if answer.logit.shape != (len(views), views.shape[1] // 2) or not np.isfinite(answer.logit).all():
            raise EngineError(f"{card.model} gave no finite score")
        self._last_runtimes[card.model, card.version] = answer.runtime
        return answer

    def check(self) -> None:
        """Raise EngineError unless there are live models and all pass their canaries. Update `cards`."""
        cards = self._offered_cards()
        for card in cards.values():
            self.check_version(card)
        self.cards = cards
        if not cards:
            reasons = "; ".join(failure.reason for failure in self.failures if failure.role == "live")
            remedy = "add one with `fourview export` or `fourview models add`"
            raise NoModelError(f"there is no working model: {reasons or remedy}")

    def check_version(self, card: Card) -> None:
        """Raise EngineError unless this version, live or shadow, passes its canary."""
        check_model(card, lambda views: self.infer(card, views).logit)

    def refresh(self) -> None:  # noqa: B027  (optional)
        """Take up the versions that have been given a role."""

    def close(self) -> None:  # noqa: B027  (optional)
        """Close any connection."""

    def _offered_cards(self) -> Cards:
        """Return the cards of the models that could run now, checked or not."""
        return self.cards

    @abstractmethod
    def _run(self, card: Card, views: Array) -> Inference:
        """Return the model's outputs, unchecked."""
