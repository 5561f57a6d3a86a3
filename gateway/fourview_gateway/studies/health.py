"""Whether the engine can score, judged by real inferences alone."""

import logging
import threading
import time
from collections.abc import Callable

from fourview.errors import EngineError, FourviewError
from fourview.models.engine import Cards, Engine
from fourview.models.scoring import is_demo
from fourview_gateway.settings import Settings

log = logging.getLogger(__name__)

_TRUST_SECONDS = 5.0  # how long a success vouches for the engine
_DOUBT_SECONDS = 0.25


class EngineHealth:
    def __init__(
        self, engine: Engine, settings: Settings, on_failure: Callable[[], None] = lambda: None
    ) -> None:
        self.engine, self._settings, self._on_failure = engine, settings, on_failure
        self.fault: str | None = "not probed yet"
        self._known_at = float("-inf")
        self._probing = threading.Lock()

    def cards(self) -> Cards:
        """The models to score with, or EngineError while the engine is down."""
        if self.fault and (fault := self.probe()):
            raise EngineError(fault)
        cards = self.engine.cards
        try:
            require_deliverable(cards, self._settings)
        except FourviewError as error:
            raise EngineError(str(error)) from None
        return cards

    def refresh(self) -> None:
        """Follow the engine to new versions, and notice an outage while no study is being scored."""
        try:
            self.engine.refresh()
        except EngineError:
            self.probe(afresh=True)
        if self.fault:
            self.probe()

    def succeeded(self) -> None:
        self._known_at = time.monotonic()

    def probe(self, afresh: bool = False) -> str | None:
        """What is wrong, if anything."""
        with self._probing:
            if afresh or time.monotonic() - self._known_at > (
                _DOUBT_SECONDS if self.fault else _TRUST_SECONDS
            ):
                self._run_canary()
            return self.fault

    def _run_canary(self) -> None:
        fault = None
        try:
            self.engine.check()
            require_deliverable(self.engine.cards, self._settings)
        except FourviewError as error:
            fault = str(error)
            self._on_failure()
        if fault != self.fault:
            log.warning("cannot score: %s", fault) if fault else log.info("the engine is ready")
        self.fault, self._known_at = fault, time.monotonic()


def require_deliverable(cards: Cards, settings: Settings) -> None:
    if settings.destinations and not settings.allow_demo_model and is_demo(cards):
        raise FourviewError("a demo model's results are not sent to a destination without --allow-demo-model")
