"""Keep stored times from stalling work after a restart, or when the clock has been set back."""

import logging

from sqlalchemy import update

from fourview_gateway.clock import Clock
from fourview_gateway.state.database import Database
from fourview_gateway.state.leases import LEASE_SECONDS
from fourview_gateway.state.tables import Delivery, ShadowScore, Study, Work

log = logging.getLogger(__name__)

_WORK: tuple[type[Work], ...] = (Study, Delivery, ShadowScore)


class Schedule:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._last_seen = clock()

    def restart(self) -> None:
        """Take back the leases of the last run, whose clock may have been ahead of ours."""
        with self._database.write() as session:
            for table in _WORK:
                leased = update(table).where(table.lease.is_not(None))
                session.execute(leased.values(lease=None, leased_until=None))
        self._pull_back(self._clock())

    def follow_clock(self) -> None:
        now = self._clock()
        if now < self._last_seen - 1:
            log.warning("the clock has been set back by %.0f s", self._last_seen - now)
            self._pull_back(now)
        self._last_seen = now

    def _pull_back(self, now: float) -> None:
        """Bring every future time to the present. Work that is then due too early just waits again."""
        with self._database.write() as session:
            for column in (Study.last_image_at, Study.failing_since):
                future = update(Study).where(Study.due_at.is_not(None), column > now)
                session.execute(future.values({column: now}))
            session.execute(update(Study).where(Study.settled_at > now).values(settled_at=now))
            for table in _WORK:
                session.execute(update(table).where(table.due_at > now).values(due_at=now))
                leased = update(table).where(table.leased_until > now + LEASE_SECONDS)
                session.execute(leased.values(leased_until=now + LEASE_SECONDS))
