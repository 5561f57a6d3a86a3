"""Take a received object into its study. When `accept` returns, it is safe to acknowledge."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from fourview.dicom.describe import read_header
from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview_gateway.clock import Clock
from fourview_gateway.monitoring.logs import safe_text
from fourview_gateway.monitoring.metrics import Metrics
from fourview_gateway.state.backlog import read_backlog
from fourview_gateway.state.database import Database
from fourview_gateway.state.facts import Facts, dump_image, read_facts
from fourview_gateway.state.leases import WorkQueue
from fourview_gateway.state.spool import OutOfResourcesError, RefusedError, Spool, Transfer, is_intact
from fourview_gateway.state.tables import AuditEvent, Backfill, Instance, Study
from fourview_gateway.studies.decide import on_arrival
from fourview_gateway.studies.rows import reopen, show_patients

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Intake:
    database: Database
    queue: WorkQueue[Study]
    spool: Spool
    max_queue: int
    start_decoding: Callable[[Image], None]  # while the object is still being made durable
    metrics: Metrics
    clock: Clock

    def accept(self, transfer: Transfer, sender: str, study_uid: str | None = None) -> Image:
        """Store the object, or raise RefusedError. With `study_uid`, it must belong to that study."""
        image, stored = None, False
        try:
            with self.metrics.stage("store"):
                digest, facts = transfer.finish()
                image = facts.image
                _require_acceptable(image, study_uid)
                stored = not facts.is_own_report and self._store(transfer, facts, digest, sender)
        except (RefusedError, OSError, OperationalError) as error:
            self.metrics.objects.labels("refused").inc()
            log.warning("refused an object from %s: %s", sender, safe_text(error))
            refusal = error if isinstance(error, RefusedError) else OutOfResourcesError(safe_text(error))
            refusal.image = image
            raise refusal from None
        finally:
            transfer.close(keep=stored)
        self.metrics.objects.labels("stored" if stored else "duplicate").inc()
        self.queue.wake()
        return image

    def recover(self) -> None:
        """Remove what a crash left half received, and take in the files that the database has lost."""
        with self.database.read() as session:
            known = set(session.scalars(select(Instance.file).filter_by(removed=False)))
        self.spool.sweep(known.__contains__)
        lost = [path for path in self.spool.images.glob("*.dcm") if path.name not in known]
        if lost:
            log.warning("the database knows nothing of %d stored files; taking them in again", len(lost))
        for path in sorted(lost, key=lambda path: path.stat().st_mtime_ns):
            facts = read_facts(path, *read_header(path))
            with self.database.write() as session:
                is_expired = session.scalar(select(Instance.id).filter_by(file=path.name)) is not None
                if facts.image.cause == "temporary":
                    raise FourviewError(f"{path}: {facts.image.reason}")
                if is_expired or not (facts.image.study_uid and facts.image.sop_uid):
                    path.unlink()  # it was never acknowledged
                else:
                    self._index(session, facts, "", "gateway")

    def _store(self, transfer: Transfer, facts: Facts, digest: str, sender: str) -> bool:
        """Return False for an object that is here already."""
        image = facts.image
        with self.database.read() as session:
            study_id = session.scalar(select(Study.id).filter_by(uid=image.study_uid))
            last = _last_copy(session, study_id, image) if study_id else None
            is_repeat = last is not None and last.digest == digest
            if last and is_repeat and not last.removed and is_intact(self.spool.images / last.file, digest):
                return False
            backfill = _is_backfill(session, image.study_uid)
            if not study_id and read_backlog(session, self.clock(), backfill).studies >= self.max_queue:
                raise OutOfResourcesError("the queue is full")
        if not (backfill or is_repeat):
            self.start_decoding(image)
        transfer.sync()
        with self.database.write() as session:
            self._index(session, facts, digest, sender)
        return True

    def _index(self, session: Session, facts: Facts, digest: str, sender: str) -> None:
        image, now = facts.image, self.clock()
        study = session.scalar(select(Study).filter_by(uid=image.study_uid).with_for_update())
        last = _last_copy(session, study.id, image) if study else None
        is_other_patient = bool(study and image.is_mammogram and image.patient_id != study.patient_id)
        state, count = (study.state, study.arrivals + 1) if study else (None, 1)
        arrival = on_arrival(image, state, count, last is not None or is_other_patient, now)

        study = study or Study(uid=image.study_uid, version=0)
        if study.due_at is None:
            study.backfill = _is_backfill(session, image.study_uid)
        if state != arrival.state and image.is_mammogram and not study.revisions:
            show_patients(study, [image])
        study.last_image_at, study.arrivals = now, count
        reopen(study, arrival, now)
        session.add(study)
        session.flush()

        if last and digest and last.digest == digest:
            # The same bytes mend a lost or damaged file. They keep their first place in the order of
            # arrival, so that a PACS which sends a study again does not undo a correction.
            self.spool.put_back(image.path, last.file)
            last.removed = False
        else:
            stored = {"facts": dump_image(image), "attributes": json.dumps(facts.attributes)}
            session.add(
                Instance(
                    study_id=study.id, sop_uid=image.sop_uid, digest=digest, file=image.path.name, **stored
                )
            )
        session.add(
            AuditEvent(time=now, action="received", actor=sender, study_uid=study.uid, detail=image.sop_uid)
        )


def _require_acceptable(image: Image, study_uid: str | None) -> None:
    if image.cause == "temporary":
        raise OutOfResourcesError(image.reason)
    if not (image.study_uid and image.sop_uid):
        raise RefusedError("not a readable DICOM object with Study and SOP Instance UIDs")
    if study_uid not in (None, image.study_uid):
        raise RefusedError("the object belongs to another study")


def _last_copy(session: Session, study_id: int, image: Image) -> Instance | None:
    copies = select(Instance).filter_by(study_id=study_id, sop_uid=image.sop_uid)
    return session.scalar(copies.order_by(Instance.id.desc()).limit(1))


def _is_backfill(session: Session, study_uid: str) -> bool:
    return session.scalar(select(Backfill.id).filter_by(study_uid=study_uid, pulled=False)) is not None
