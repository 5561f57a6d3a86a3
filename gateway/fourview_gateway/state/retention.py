"""Remove a study's images a set time after its last delivery, and never before."""

import logging
from pathlib import Path

from sqlalchemy import select

from fourview_gateway.state.database import Database
from fourview_gateway.state.tables import AuditEvent, ShadowScore, Study

log = logging.getLogger(__name__)

_BATCH = 20
_SHADOW_SECONDS = 3600  # the longest that images are kept for a shadow model's sake
_RETRY_SECONDS = 600


def remove_expired(database: Database, folder: Path, hours: float, now: float) -> int:
    """Return how many studies were due to lose their images. Facts, results and reports stay."""
    awaits_shadow = Study.shadows.any(ShadowScore.due_at > now - _SHADOW_SECONDS)
    is_expired = (Study.settled_at <= now - 3600 * hours) & Study.due_at.is_(None) & ~awaits_shadow
    expired = select(Study).where(is_expired).limit(_BATCH)
    with database.write() as session:
        studies = session.scalars(expired.with_for_update(skip_locked=True)).all()
        for study in studies:
            try:
                remove_files(study, folder)  # first: it frees the room that the commit may need
            except OSError as error:
                log.error("study %d: cannot remove an image: %s", study.id, error.strerror)
                study.settled_at = now - 3600 * hours + _RETRY_SECONDS
                continue
            study.settled_at = None
            session.add(AuditEvent(time=now, action="expired", actor="gateway", study_uid=study.uid))
            log.info("study %d: images removed", study.id)
    return len(studies)


def remove_files(study: Study, folder: Path) -> None:
    for instance in study.instances:
        (folder / instance.file).unlink(missing_ok=True)
        instance.removed = True
    for revision in study.revisions:
        revision.capture = None
