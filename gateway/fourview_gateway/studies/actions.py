"""What people may do to a stored study: score it again, retry its deliveries or delete it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from fourview.errors import FourviewError
from fourview.pixels.loader import Loader
from fourview_gateway.clock import Clock
from fourview_gateway.outbound.outbox import Outbox
from fourview_gateway.state.backlog import read_backlog
from fourview_gateway.state.database import Database
from fourview_gateway.state.leases import WorkQueue
from fourview_gateway.state.retention import remove_files
from fourview_gateway.state.spool import Spool
from fourview_gateway.state.tables import AuditEvent, Backfill, Study
from fourview_gateway.studies.decide import on_rescore
from fourview_gateway.studies.rows import find_study, reopen

BACKFILL_AHEAD = 20  # studies that a backfill may have waiting


@dataclass(frozen=True)
class Actions:
    database: Database
    queue: WorkQueue[Study]
    spool: Spool
    loader: Loader
    outbox: Outbox
    clock: Clock

    def rescore(self, study_uid: str, actor: str) -> None:
        with self._changing(study_uid, "rescore", actor) as (session, study):
            if not study.has_files(session):
                raise FourviewError("retention has removed the study's images; send it again")
            reopen(study, on_rescore(study.state, self.clock()), self.clock())
        self.queue.wake()

    def retry(self, study_uid: str, actor: str) -> None:
        """Try the study's undelivered reports now."""
        with self._changing(study_uid, "retry", actor) as (_, study):
            for delivery in study.deliveries:
                if delivery.due_at is not None:
                    delivery.due_at = self.clock()
        self.outbox.wake(at_once=True)

    def delete(self, study_uid: str, actor: str) -> None:
        with self._changing(study_uid, "deleted", actor) as (session, study):
            remove_files(study, self.spool.images)
            self.loader.forget({self.spool.images / row.file for row in study.instances})
            session.delete(study)
            session.execute(delete(Backfill).filter_by(study_uid=study_uid))

    def note_backfill(self, study_uid: str, pulled: bool) -> Literal["pull", "wait", "pulled"]:
        """Note a study as backfilled, so that it queues behind live ones, and say what to do about it."""
        with self.database.write() as session:
            known = session.scalar(select(Backfill).filter_by(study_uid=study_uid))
            row = known or Backfill(study_uid=study_uid)
            row.pulled = bool(row.pulled) or pulled
            session.add(row)
            if row.pulled:
                return "pulled"
            is_behind = read_backlog(session, self.clock(), backfill=True).studies >= BACKFILL_AHEAD
            return "wait" if is_behind or not self.spool.has_room() else "pull"

    @contextmanager
    def _changing(self, study_uid: str, action: str, actor: str) -> Iterator[tuple[Session, Study]]:
        with self.database.write() as session:
            yield session, find_study(session, study_uid)
            session.add(AuditEvent(time=self.clock(), action=action, actor=actor, study_uid=study_uid))
