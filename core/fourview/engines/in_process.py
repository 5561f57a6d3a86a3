"""Run a repository's models in this process."""

import logging
import threading
from pathlib import Path

from fourview.engines.runtimes import Runtime, load_fastest
from fourview.errors import EngineUnavailableError
from fourview.models.card import Card
from fourview.models.engine import Engine, Inference
from fourview.models.lineup import Lineup
from fourview.models.repository import active_cards, open_version, version_folder
from fourview.models.version_follower import VersionFollower
from fourview.system.workload import Workload
from fourview.types import Array

log = logging.getLogger(__name__)


class InProcessEngine(Engine):
    """An engine that begins with the live versions, and loads each when it is first needed.

    One that is `serving` begins with the last good versions instead, which may be none.
    """

    def __init__(self, repository: Path, workload: Workload | None = None, serving: bool = False) -> None:
        self._repository, self._workload = repository, workload
        self._loaded: list[tuple[Card, Runtime]] = []
        self._loading = threading.Lock()
        self._follower = VersionFollower(repository, self._load, self._serve)
        self.cards = {} if serving else active_cards(repository)
        if serving:
            self._follower.follow(with_shadows=False)

    def refresh(self) -> None:
        self._follower.follow()

    def _serve(self, lineup: Lineup) -> None:
        for card in lineup.live.values():
            if card not in self.cards.values():
                log.info("now serving %s version %s", card.model, card.version)
        self.cards, self.shadows, self.failures = lineup.live, lineup.shadows, lineup.failures
        with self._loading:
            self._loaded = [(card, runtime) for card, runtime in self._loaded if card in lineup.cards]

    def _run(self, card: Card, views: Array) -> Inference:
        if card in self.cards.values() and not self._runtime(card):
            self._load(card)
        if not (runtime := self._runtime(card)):
            raise EngineUnavailableError(f"{card.model} version {card.version} has left service")
        return Inference(**runtime.run(views), runtime=runtime.name)

    def _runtime(self, card: Card) -> Runtime | None:
        return next((runtime for loaded, runtime in self._loaded if loaded == card), None)

    def _load(self, card: Card) -> None:
        with self._loading:
            if not self._runtime(card):
                open_version(version := version_folder(self._repository, card))
                self._loaded = [*self._loaded, (card, load_fastest(version, self._workload))]
