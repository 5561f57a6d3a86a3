"""Whether the engine can score, judged by real inferences. Nobody who asks waits long for a hung engine."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from fourview.errors import EngineError, FourviewError
from fourview.models.engine import Cards, Engine
from fourview.models.scoring import is_demo
from fourview_gateway.monitoring.logs import safe_text
from fourview_gateway.settings import Settings

log = logging.getLogger(__name__)

HUNG_SECONDS = 10.0  # without an answer to any request
_TRUST_SECONDS = 5.0  # a success spares the engine the next probes for this long
_DOUBT_SECONDS = 0.25
_PATIENCE_SECONDS = 2.0


class EngineHealth:
    def __init__(
        self, engine: Engine, settings: Settings, on_failure: Callable[[], None] = lambda: None
    ) -> None:
        self.engine, self._settings, self._on_failure = engine, settings, on_failure
        self._fault: str | None = "not probed yet"
        self._known_at = float("-inf")
        self._requests: dict[object, float] = {}  # the unanswered ones, and when they began
        self._probe: threading.Thread | None = None
        self._lock = threading.Lock()

    @property
    def fault(self) -> str | None:
        """Return why the engine cannot score, as far as is known without asking it."""
        now = monotonic()
        silent_since = max(min([*self._requests.values()], default=now), self._known_at)
        return self._fault or ("the engine does not answer" if now - silent_since > HUNG_SECONDS else None)

    def probe(self, afresh: bool = False, patience: float | None = _PATIENCE_SECONDS) -> str | None:
        """Have the models score their canaries, unless their state is known well enough. Return the fault."""
        with self._lock:
            is_known = monotonic() - self._known_at <= (_DOUBT_SECONDS if self._fault else _TRUST_SECONDS)
            if not (self._probe and self._probe.is_alive()) and (afresh or not is_known):
                self._probe = threading.Thread(target=self._run_canary, name="probe", daemon=True)
                self._probe.start()
        if self._probe:
            self._probe.join(patience)
        return self.fault

    def refresh(self) -> None:
        """Follow the engine to new versions, and notice an outage while no study is being scored."""
        try:
            self.engine.refresh()  # not watched, since loading a version may take long
        except EngineError:
            self.probe(afresh=True)
        if self.fault:
            self.probe()

    @contextmanager
    def scoring(self, cards: Cards) -> Iterator[None]:
        """Watch the inference in the block. Raise EngineError if these models' results may not be used."""
        try:
            require_deliverable(cards, self._settings)
        except FourviewError as error:
            raise EngineError(str(error)) from None
        with self._request():
            yield

    def succeeded(self) -> None:
        self._known_at = monotonic()

    def is_to_blame(self, cards: Cards) -> bool:
        """Return whether the engine is to blame for a failed inference, and not the study."""
        is_down = self.probe(afresh=True) is not None or bool(self._probe and self._probe.is_alive())
        return is_down or cards != self.engine.cards

    @contextmanager
    def _request(self) -> Iterator[None]:
        self._requests[request := object()] = monotonic()
        try:
            yield
        finally:
            del self._requests[request]

    def _run_canary(self) -> None:
        fault = None
        try:
            with self._request():
                self.engine.check()
            require_deliverable(self.engine.cards, self._settings)
        except Exception as error:  # noqa: BLE001  (whatever it is, the engine cannot score)
            fault = safe_text(error)
            self._on_failure()
        if fault and fault != self._fault:
            log.warning("cannot score: %s", fault)
        elif self._fault and not fault:
            log.info("the engine is ready")
        self._fault, self._known_at = fault, monotonic()


def require_deliverable(cards: Cards, settings: Settings) -> None:
    if settings.destinations and not settings.allow_demo_model and is_demo(cards):
        raise FourviewError("a demo model's results are not sent to a destination without --allow-demo-model")
