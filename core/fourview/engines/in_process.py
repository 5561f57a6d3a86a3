"""Run a repository's active models in this process."""

import logging
import threading
from pathlib import Path

from fourview.engines.runtimes import Runtime, load_fastest
from fourview.errors import EngineError, FourviewError
from fourview.models.card import Card
from fourview.models.engine import Cards, Engine, Inference
from fourview.models.repository import active_cards
from fourview.system.workload import Workload
from fourview.types import Array

log = logging.getLogger(__name__)


class InProcessEngine(Engine):
    """A model is loaded when it is first needed."""

    def __init__(self, repository: Path, workload: Workload | None = None) -> None:
        self._repository, self._workload = repository, workload
        self._runtimes: dict[str, tuple[Card, Runtime]] = {}
        self._lock = threading.Lock()
        self.cards = self._loadable = self._seen = active_cards(repository)

    def refresh(self) -> None:
        seen, self._seen = self._seen, active_cards(self._repository)
        for model, card in self._seen.items():
            if card not in (seen.get(model), self._loadable.get(model)):
                try:
                    runtime = self._load(card)
                except FourviewError as error:
                    log.error("keeping the version in service: %s", error)
                    continue
                with self._lock:
                    self._runtimes[model] = card, runtime
                    self.cards = self._loadable = {**self._loadable, model: card}
                log.info("now serving %s version %s", model, card.version)

    def _offered(self) -> Cards:
        return self._loadable

    def _run(self, card: Card, views: Array) -> Inference:
        with self._lock:
            if card.model not in self._runtimes:
                self._runtimes[card.model] = card, self._load(card)
            loaded, runtime = self._runtimes[card.model]
        if loaded != card:
            raise EngineError(f"{card.model} version {card.version} has left service")
        return Inference(**runtime.run(views))

    def _load(self, card: Card) -> Runtime:
        return load_fastest(self._repository / card.model / card.version, self._workload)
