"""Which study is worked on next. The queue is the `due_at` column, so it survives a crash."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fourview_gateway.state.database import Database
from fourview_gateway.state.tables import Study

_IDLE_SECONDS = 1.0


class StudyQueue:
    def __init__(self, database: Database, longest: int) -> None:
        self._database, self._longest = database, longest
        self._taken: set[int] = set()
        self._changed = threading.Condition()

    def wake(self, everyone: bool = False) -> None:
        with self._changed:
            self._changed.notify_all() if everyone else self._changed.notify()

    @contextmanager
    def take(self) -> Iterator[int | None]:
        """A due study that no other thread has, live ones first; or None, after a wait."""
        with self._changed:
            study_id, wait = self._next()
            if study_id is None:
                self._changed.wait(wait)
            else:
                self._taken.add(study_id)
        try:
            yield study_id
        finally:
            with self._changed:
                self._taken -= {study_id}

    def depth(self, session: Session, backfill: bool) -> tuple[int, float]:
        """How many studies are due, and for how long the oldest has been."""
        now = time.time()
        due = select(func.count(), func.min(Study.due_at)).where(
            Study.backfill == backfill, Study.due_at <= now
        )
        count, oldest = session.execute(due).one()
        return count, now - (oldest or now)

    def is_full(self, session: Session, backfill: bool) -> bool:
        """Each kind has the limit to itself, so a backfill cannot shut out a live study."""
        return self.depth(session, backfill)[0] >= self._longest

    def _next(self) -> tuple[int | None, float]:
        wait = _IDLE_SECONDS
        with self._database.read() as session:
            for backfill in (False, True):
                waiting = select(Study.id, Study.due_at).where(
                    Study.backfill == backfill, Study.due_at.is_not(None)
                )
                for study_id, due_at in session.execute(
                    waiting.order_by(Study.due_at).limit(len(self._taken) + 1)
                ):
                    if study_id not in self._taken and due_at is not None:
                        if due_at <= time.time():
                            return study_id, 0
                        wait = min(wait, due_at - time.time())
        return None, wait
