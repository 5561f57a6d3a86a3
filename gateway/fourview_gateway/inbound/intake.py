"""Take a received object into its study. When `accept` returns, it is safe to acknowledge."""

import logging
import time
from collections.abc import Callable

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from fourview.dicom.describe import SERIES_UID, describe
from fourview.dicom.file import read_file
from fourview.dicom.image import Image
from fourview.result import Result, Selection
from fourview.types import View
from fourview_gateway.monitoring.logs import safe_text
from fourview_gateway.monitoring.metrics import Metrics
from fourview_gateway.outbound.report import is_own_report
from fourview_gateway.state.database import Database
from fourview_gateway.state.images import to_row
from fourview_gateway.state.queue import StudyQueue
from fourview_gateway.state.spool import OutOfResourcesError, RefusedError, Transfer
from fourview_gateway.state.tables import AuditEvent, Backfill, Instance, Study
from fourview_gateway.studies.identity import Identity
from fourview_gateway.studies.lifecycle import pending, withdrawn

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.25  # too few objects for a whole exam: looking at each would only slow the next


class Intake:
    def __init__(
        self, database: Database, queue: StudyQueue, metrics: Metrics, head_start: Callable[[Image], None]
    ) -> None:
        self._database, self._queue, self._metrics, self._head_start = database, queue, metrics, head_start

    def accept(self, transfer: Transfer, sender: str, study_uid: str | None = None) -> Image:
        """Raises RefusedError if the object is not stored. With `study_uid`, it must belong to that study."""
        stored = False
        try:
            with self._metrics.stage("store"):
                image, stored = self._accept(transfer, sender, study_uid)
        except (RefusedError, OSError, OperationalError) as error:
            self._metrics.objects.labels("refused").inc()
            log.warning("refused an object from %s: %s", sender, safe_text(error))
            raise (
                error if isinstance(error, RefusedError) else OutOfResourcesError(safe_text(error))
            ) from None
        finally:
            transfer.close(keep=stored)
        self._metrics.objects.labels("stored" if stored else "duplicate").inc()
        self._queue.wake()
        return image

    def _accept(self, transfer: Transfer, sender: str, study_uid: str | None) -> tuple[Image, bool]:
        digest = transfer.finish()
        image = describe(transfer.path)
        if not (image.study_uid and image.sop_uid):
            raise RefusedError("not a readable DICOM object with Study and SOP Instance UIDs")
        if study_uid not in (None, image.study_uid):
            raise RefusedError("the object belongs to another study")
        if image.reason and is_own_report(read_file(transfer.path, SERIES_UID).header):
            return image, False
        with self._database.read() as session:
            study = session.scalar(select(Study).filter_by(uid=image.study_uid))
            if _is_repeat(session, study, image, digest):
                return image, False
            backfill = _is_backfill(session, image.study_uid)
            if study is None and self._queue.is_full(session, backfill):
                raise OutOfResourcesError("the queue is full")
        if not backfill:
            self._head_start(image)
        transfer.sync()
        with self._database.write() as session:
            return image, _index(session, image, digest, sender)


def _index(session: Session, image: Image, digest: str, sender: str) -> bool:
    study = session.scalar(select(Study).filter_by(uid=image.study_uid))
    if _is_repeat(session, study, image, digest):  # it came over two associations at once
        return False
    if study is None:
        study = Study(uid=image.study_uid, backfill=_is_backfill(session, image.study_uid))
        study.show(pending(Selection(study_uid=image.study_uid), revision=0))
        Identity.read(image.path).show_on(study)
        session.add(study)
        session.flush()
    elif image.view or image.rejects or _last_copy(session, study, image):
        study.show(withdrawn(Result.model_validate_json(study.result)))  # until the pipeline knows better
    if study.state == "reported":
        study.backfill = _is_backfill(session, image.study_uid)
    row = to_row(image, digest)
    row.study_id = study.id
    study.last_image_at = time.time()
    earlier = session.scalars(select(Instance.id).filter_by(study_id=study.id).limit(len(View))).all()
    study.restart(after=0 if len(earlier) + 1 >= len(View) else _GATHER_SECONDS)
    session.add_all(
        [row, AuditEvent(action="received", actor=sender, study_uid=study.uid, detail=image.sop_uid)]
    )
    return True


def _is_repeat(session: Session, study: Study | None, image: Image, digest: str) -> bool:
    """The same bytes as the last copy, which is still here. Going back to an older header is a correction."""
    last = _last_copy(session, study, image) if study else None
    return last is not None and last.digest == digest and image.path.with_name(last.file).exists()


def _last_copy(session: Session, study: Study, image: Image) -> Instance | None:
    copies = select(Instance).filter_by(study_id=study.id, sop_uid=image.sop_uid)
    return session.scalar(copies.order_by(Instance.id.desc()).limit(1))


def _is_backfill(session: Session, study_uid: str) -> bool:
    return session.scalar(select(Backfill.id).filter_by(study_uid=study_uid, pulled=False)) is not None
