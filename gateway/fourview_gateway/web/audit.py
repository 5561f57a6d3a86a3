"""Read the audit record, and add to it who has looked at what."""

import threading
from contextlib import suppress
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from fourview.types import Frozen
from fourview_gateway.clock import Clock
from fourview_gateway.state.database import Database
from fourview_gateway.state.tables import AuditEvent

_VIEW_SECONDS = 60  # a client that polls is audited once in this time


class AuditRecord(Frozen):
    id: int
    time: datetime
    action: str
    actor: str
    study_uid: str
    detail: str


class AuditLog:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._recent: set[tuple[str, str, str]] = set()
        self._recent_since = clock()
        self._unwritten: list[dict[str, object]] = []
        self._lock = threading.Lock()

    def read(self, after: int, limit: int, study_uid: str | None) -> list[AuditRecord]:
        events = select(AuditEvent).where(AuditEvent.id > after).order_by(AuditEvent.id).limit(limit)
        with self._database.read() as session:
            rows = session.scalars(events.filter_by(study_uid=study_uid) if study_uid else events)
            return [AuditRecord.model_validate(row, from_attributes=True) for row in rows]

    def add(self, session: Session, action: str, actor: str, detail: str = "") -> None:
        """Record a change within the transaction that makes it."""
        session.add(AuditEvent(time=self._clock(), action=action, actor=actor, detail=detail))

    def note_view(self, action: str, actor: str, study_uid: str = "") -> None:
        """Record a look. On a full disk, people may still look, and the record is written later."""
        now = self._clock()
        with self._lock:
            if abs(now - self._recent_since) > _VIEW_SECONDS:
                self._recent, self._recent_since = set(), now
            if (action, actor, study_uid) in self._recent:
                return
            self._recent.add((action, actor, study_uid))
            self._unwritten.append({"time": now, "action": action, "actor": actor, "study_uid": study_uid})
        with suppress(OperationalError):
            self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._unwritten:
                with self._database.write() as session:
                    session.add_all(AuditEvent(**event) for event in self._unwritten)
                self._unwritten = []
