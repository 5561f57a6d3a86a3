"""Hand out due work under leases. The queue is the `due_at` column, so it survives a crash."""

import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, or_, select, update
from sqlalchemy.orm import Session

from fourview_gateway.clock import Clock
from fourview_gateway.state.database import Database
from fourview_gateway.state.tables import Work

Row = TypeVar("Row", bound=Work)
Condition = ColumnElement[bool]

LEASE_SECONDS = 15.0  # work whose holder has stopped renewing is handed out again after this
_IDLE_SECONDS = 1.0


class Lease(NamedTuple):
    row_id: int
    token: str


class WorkQueue(Generic[Row]):
    """The due rows of a table. Each lane is a condition on them; an earlier lane goes first."""

    def __init__(
        self, database: Database, clock: Clock, table: type[Row], lanes: Sequence[Condition]
    ) -> None:
        self._database, self._clock, self._table = database, clock, table
        waiting = select(table.id, table.due_at).where(table.due_at.is_not(None))
        self._lanes = [waiting.where(lane).order_by(table.due_at).limit(1) for lane in lanes]
        self._held: set[Lease] = set()
        self._changed = threading.Condition()
        self._woken = False
        self._next_due_at = float("inf")

    @contextmanager
    def lease(self, *conditions: Condition) -> Iterator[Lease | None]:
        """Lease the row that is due first, if any. Unless it is finished, the lease runs out later."""
        if (lease := self._take(conditions)) is None:
            yield None
            return
        self._held.add(lease)
        try:
            yield lease
        finally:
            self._held.remove(lease)

    @contextmanager
    def finish(self, lease: Lease) -> Iterator[tuple[Session, Row | None]]:
        """End the lease in one transaction with its outcome. The row is None if it is no longer ours."""
        with self._database.write() as session:
            row = session.get(self._table, lease.row_id, with_for_update=True)
            if row is None or row.lease != lease.token:
                yield session, None
            else:
                row.lease = row.leased_until = None
                yield session, row

    def renew(self) -> None:
        for lease in [*self._held]:
            ours = update(self._table).filter_by(id=lease.row_id, lease=lease.token)
            with self._database.write() as session:
                session.execute(ours.values(leased_until=self._clock() + LEASE_SECONDS))

    def wait(self) -> None:
        """Return when work may be due."""
        with self._changed:
            if not self._woken:
                self._changed.wait(min(self._next_due_at - self._clock(), _IDLE_SECONDS))
            self._woken, self._next_due_at = False, float("inf")

    def wake(self, workers: int = 1) -> None:
        with self._changed:
            self._woken = True
            self._changed.notify(workers)

    def _take(self, conditions: Sequence[Condition]) -> Lease | None:
        table = self._table
        while True:
            now = self._clock()
            free = or_(table.leased_until.is_(None), table.leased_until <= now)
            if (row_id := self._find_due([free, *conditions], now)) is None:
                return None
            lease = Lease(row_id, secrets.token_hex(8))
            claim = update(table).where(table.id == row_id, table.due_at <= now, free)
            with self._database.write() as session:
                values = claim.values(lease=lease.token, leased_until=now + LEASE_SECONDS)
                if session.connection().execute(values).rowcount:  # else another worker was quicker
                    return lease

    def _find_due(self, conditions: Sequence[Condition], now: float) -> int | None:
        with self._database.engine.connect() as connection:
            for lane in self._lanes:
                for row_id, due_at in connection.execute(lane.where(*conditions)).all():
                    assert due_at is not None
                    if due_at <= now:
                        return row_id
                    self._next_due_at = min(self._next_due_at, due_at)
        return None
