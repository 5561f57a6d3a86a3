"""One interface to the models, whether they run here or in Triton."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fourview.card import Card, ModelName
from fourview.errors import EngineError, FourviewError
from fourview.parity import canaries, check_canaries
from fourview.pixels.pyramid import Pixels
from fourview.workload import Workload

Cards = Mapping[ModelName, Card]


class Inference(NamedTuple):
    logit: Pixels  # (batch, breasts)
    heatmap: Pixels  # (batch, views, h, w)
    features: Pixels  # (batch, breasts, F)


class Engine(ABC):
    cards: Cards

    def infer(self, card: Card, views: Pixels) -> Inference:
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
    def _run(self, card: Card, views: Pixels) -> Inference: ...


def open_engine(name: str, repository: Path | None, workload: Workload | None = None) -> Engine:
    """`in-process`, or `grpc://host:port[,host:port]`, which has no cards until `check` succeeds."""
    if name.startswith("grpc://"):
        from fourview.engines.triton import TritonEngine

        return TritonEngine(name.replace("grpc://", "").split(","))
    if name != "in-process":
        raise FourviewError(f"the engine must be in-process or grpc://host:port, not {name!r}")
    if repository is None:
        raise FourviewError("give --repository DIR, or --engine grpc://host:port")
    from fourview.engines.in_process import InProcessEngine

    return InProcessEngine(repository, workload)
