"""One interface to the models, whether they run here or in Triton."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fourview.card import Card, ModelName
from fourview.errors import EngineError, FourviewError
from fourview.parity import canary, check_canary
from fourview.pixels.pyramid import Pixels


class Engine(ABC):
    cards: Mapping[ModelName, Card]

    def infer(self, card: Card, views: Pixels) -> Pixels:
        """Logits (batch, breasts) from the very version that `card` describes."""
        logits = self._run(card, views)
        if logits.shape != (len(views), views.shape[1] // 2) or not np.isfinite(logits).all():
            raise EngineError(f"{card.model} gave no finite score")
        return logits

    def check(self) -> None:
        """Raise EngineError unless every model answers a real request rightly."""
        for card in self.cards.values():
            check_canary(card, self.infer(card, canary(card)))

    @abstractmethod
    def _run(self, card: Card, views: Pixels) -> Pixels: ...

    def close(self) -> None:  # noqa: B027  (optional)
        """Let go of any connection."""


def open_engine(name: str, repository: Path | None) -> Engine:
    """`in-process`, or `grpc://host:port`. A Triton engine has no cards until `check` succeeds."""
    if name.startswith("grpc://"):
        from fourview.engines.triton import TritonEngine

        return TritonEngine(name.removeprefix("grpc://"))
    if name != "in-process":
        raise FourviewError(f"the engine must be in-process or grpc://host:port, not {name!r}")
    if repository is None:
        raise FourviewError("give --repository DIR, or --engine grpc://host:port")
    from fourview.engines.in_process import InProcessEngine

    return InProcessEngine(repository)
