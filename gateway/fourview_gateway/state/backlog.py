"""How many studies are waiting for a worker."""

from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fourview_gateway.state.tables import Study


class Backlog(NamedTuple):
    studies: int
    oldest_seconds: float


def read_backlog(session: Session, now: float, backfill: bool) -> Backlog:
    """Count live and backfilled studies apart, so that a backfill cannot shut out a live study."""
    due = select(func.count(), func.min(Study.due_at)).where(Study.backfill == backfill, Study.due_at <= now)
    count, oldest = session.execute(due).one()
    return Backlog(count, now - (oldest or now))
