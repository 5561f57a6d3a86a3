"""Follow a repository's roles while its models are in service."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fourview.errors import BadVersionError, FourviewError
from fourview.models.card import Card
from fourview.models.failures import remember_failure
from fourview.models.lineup import Lineup, read_lineup
from fourview.models.repository import version_folder
from fourview.system.retry import back_off

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 600  # seconds between two tries of a version


class _Setback(NamedTuple):
    reason: str
    tries: int
    retry_at: float


class VersionFollower:
    """Try each version that is given a role, and serve the best lineup of those that work.

    `try_version` raises BadVersionError if the version is at fault, which is remembered. After any other
    FourviewError or OSError, the version is tried again later. `serve` hears of the lineup, changed or not.
    """

    def __init__(
        self, repository: Path, try_version: Callable[[Card], None], serve: Callable[[Lineup], None]
    ) -> None:
        self._repository, self._try_version, self._serve = repository, try_version, serve
        self._setbacks: dict[Path, _Setback] = {}
        self._in_service = Lineup()

    def follow(self, with_shadows: bool = True) -> None:
        """Bring the versions in service up to date. A live version never waits for a shadow's try."""
        started, passed = time.monotonic(), list[Card]()
        while True:
            waiting = {path: s.reason for path, s in self._setbacks.copy().items() if s.retry_at > started}
            wanted = read_lineup(self._repository, self._in_service, waiting)
            if not with_shadows:
                wanted = replace(wanted, shadows={})
            untried = [card for card in wanted.cards if card not in (*passed, *self._in_service.cards)]
            if not untried:
                return self._put_in_service(wanted)
            if untried[0] not in wanted.live.values() and wanted.live != self._in_service.live:
                self._put_in_service(replace(wanted, shadows=self._in_service.shadows))
            try:
                self._try_version(untried[0])
            except (FourviewError, OSError) as error:
                self._set_aside(untried[0], error)
            else:
                passed.append(untried[0])

    def withdraw(self, card: Card, error: Exception | None = None) -> None:
        """Have the version tried again before it is served any further: later, if it met an error."""
        live, shadows = (
            {model: other for model, other in cards.items() if other != card}
            for cards in (self._in_service.live, self._in_service.shadows)
        )
        self._in_service = replace(self._in_service, live=live, shadows=shadows)
        if error:
            self._set_aside(card, error)

    def _set_aside(self, card: Card, error: Exception) -> None:
        version = version_folder(self._repository, card)
        tries = self._setbacks[version].tries + 1 if version in self._setbacks else 1
        self._setbacks[version] = _Setback(
            str(error), tries, time.monotonic() + back_off(tries, _LONGEST_PAUSE)
        )
        if isinstance(error, BadVersionError):
            remember_failure(version, str(error))

    def _put_in_service(self, lineup: Lineup) -> None:
        self._serve(lineup)
        for failure in lineup.failures:
            if failure not in self._in_service.failures:
                log.error("keeping the version in service, if any: %s", failure.reason)
        self._in_service = lineup
