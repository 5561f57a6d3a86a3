"""Run a repository's active models in this process."""

import logging
import threading
from pathlib import Path

from fourview.engines.runtimes import Runtime, load_fastest
from fourview.errors import EngineUnavailableError
from fourview.models.card import Card
from fourview.models.engine import Cards, Engine, Inference
from fourview.models.following import VersionFollower
from fourview.system.workload import Workload
from fourview.types import Array

log = logging.getLogger(__name__)


class InProcessEngine(Engine):
    """An engine that loads each model when it is first needed."""

    def __init__(self, repository: Path, workload: Workload | None = None) -> None:
        self._repository, self._workload = repository, workload
        self._runtimes: dict[str, tuple[Card, Runtime]] = {}
        self._lock = threading.Lock()
        self._follower = VersionFollower(repository)
        self.cards = self._follower.in_service

    def refresh(self) -> None:
        self._follower.follow(self._put_in_service)

    def _put_in_service(self, card: Card) -> None:
        runtime = self._load(card)
        with self._lock:
            self._runtimes[card.model] = card, runtime
            self.cards = self._follower.in_service | {card.model: card}
        log.info("now serving %s version %s", card.model, card.version)

    def _offered_cards(self) -> Cards:
        return self._follower.in_service

    def _run(self, card: Card, views: Array) -> Inference:
        with self._lock:
            if card.model not in self._runtimes:
                self._runtimes[card.model] = card, self._load(card)
            loaded, runtime = self._runtimes[card.model]
        if loaded != card:
            raise EngineUnavailableError(f"{card.model} version {card.version} has left service")
        return Inference(**runtime.run(views))

    def _load(self, card: Card) -> Runtime:
        return load_fastest(self._repository / card.model / card.version, self._workload)
