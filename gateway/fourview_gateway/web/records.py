"""What people ask of the stored studies: to see, rescore, resend or delete them. Each is audited."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import delete, or_, select
from sqlalchemy.orm import Session

from fourview.errors import FourviewError
from fourview.models.heatmaps import HeatMap
from fourview.result import Result
from fourview.types import Array, Frozen
from fourview_gateway.outbound.pictures import HEAT_MAPS, hung
from fourview_gateway.state.queue import StudyQueue
from fourview_gateway.state.tables import AuditEvent, Backfill, State, Study
from fourview_gateway.studies.pipeline import Pipeline
from fourview_gateway.studies.retention import remove_files

BACKFILL_AHEAD = 20  # studies that a backfill may have waiting
_VIEW_SECONDS = 60  # a client that polls is audited once in this time


class UnknownStudyError(FourviewError):
    pass


class Search(Frozen):
    q: str = Field(
        "", max_length=256, description="The start of a patient ID, patient name or accession number"
    )
    state: State | Literal[""] = ""
    sort: Literal["newest", "score"] = Field(
        "newest", description="Scores rank by percentile in each model's card"
    )
    limit: int = Field(50, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=10**9)


class StudySummary(Result):
    number: int = Field(description="Names the study in the logs")
    state: State
    error: str | None
    patient_id: str
    patient_name: str
    accession: str
    study_date: str
    last_image_at: datetime


class DeliveryRecord(Frozen):
    destination: str
    due_at: datetime | None  # the next attempt
    delivered_at: datetime | None
    failures: int
    error: str | None


class RevisionRecord(Frozen):
    number: int
    created_at: datetime
    report_uid: str | None
    result: Result
    deliveries: list[DeliveryRecord]


class StudyDetail(StudySummary):
    revisions: list[RevisionRecord]
    images_removed: bool


class AuditRecord(Frozen):
    id: int
    time: datetime
    action: str
    actor: str
    study_uid: str
    detail: str


class Records:
    def __init__(self, pipeline: Pipeline, queue: StudyQueue) -> None:
        self._pipeline, self._database, self._queue = pipeline, pipeline.database, queue
        self._viewed: set[tuple[str, ...]] = set()
        self._viewed_since = time.monotonic()

    def pages(self, search: Search, actor: str) -> Iterator[list[StudySummary]]:
        """Every match, newest first. Studies that arrive meanwhile shift nothing."""
        search, before = Search(q=search.q, state=search.state, limit=1000), None
        self.note_view("exported", actor)
        while page := self.search(search, actor, before):
            yield page
            before = page[-1].number

    def search(self, search: Search, actor: str, before: int | None = None) -> list[StudySummary]:
        found = select(Study.id).where(Study.id < before) if before else select(Study.id)
        if start := search.q.strip():
            columns = (Study.patient_id, Study.patient_name, Study.accession)
            found = found.where(or_(*(column.between(start, start + chr(0x10FFFF)) for column in columns)))
        if search.state:
            found = found.filter_by(state=search.state)
        order = (Study.rank.desc(), Study.id.desc()) if search.sort == "score" else (Study.id.desc(),)
        page = found.order_by(*order).limit(search.limit).offset(search.offset)
        self.note_view("listed", actor)
        with self._database.read() as session:
            studies = session.scalars(select(Study).where(Study.id.in_(page)).order_by(*order))
            return [StudySummary(**_summary(study)) for study in studies]

    def study(self, study_uid: str, actor: str) -> StudyDetail:
        with self._database.read() as session:
            study = find(session, study_uid)
            revisions = [
                RevisionRecord(
                    **{name: getattr(revision, name) for name in ("number", "created_at", "report_uid")},
                    result=Result.model_validate_json(revision.result),
                    deliveries=[
                        DeliveryRecord.model_validate(row, from_attributes=True)
                        for row in revision.deliveries
                    ],
                )
                for revision in study.revisions
            ]
            removed = all(instance.removed for instance in study.instances)
            detail = StudyDetail(**_summary(study), revisions=revisions, images_removed=removed)
        self.note_view("viewed", actor, study_uid)
        return detail

    def heat_maps(self, study_uid: str) -> list[HeatMap]:
        """Of the current result, for the images that are still here."""
        with self._database.read() as session:
            study = find(session, study_uid)
            if not study.revisions or Result.model_validate_json(study.result).status == "pending":
                return []
            present = {instance.file for instance in study.instances if not instance.removed}
            return [
                found
                for found in HEAT_MAPS.validate_json(study.revisions[-1].heat_maps)
                if found.file in present
            ]

    def picture(self, study_uid: str, file: str, actor: str) -> tuple[Array, Array]:
        """An image and its heat, hung for reading."""
        for found in self.heat_maps(study_uid):
            if found.file == file:
                self.note_view("viewed", actor, study_uid)
                return hung(found, self._pipeline.spool.images, self._pipeline.loader)
        raise UnknownStudyError("no such image")

    def rescore(self, study_uid: str, actor: str) -> None:
        with self._changing(study_uid, "rescore", actor) as (_, study):
            if all(instance.removed for instance in study.instances):
                raise FourviewError("retention has removed the study's images; send it again")
            for revision in study.revisions[-1:]:
                revision.basis = ""
            study.restart()
        self._queue.wake()

    def retry(self, study_uid: str, actor: str) -> None:
        """Try the study's undelivered reports now."""
        with self._changing(study_uid, "retry", actor) as (_, study):
            for delivery in (delivery for revision in study.revisions for delivery in revision.deliveries):
                delivery.due_at = delivery.due_at and time.time()
        self._pipeline.outbox.wake(at_once=True)

    def delete(self, study_uid: str, actor: str) -> None:
        with self._changing(study_uid, "deleted", actor) as (session, study):
            remove_files(study, self._pipeline.spool.images)
            self._pipeline.loader.forget({self._pipeline.spool.images / row.file for row in study.instances})
            session.delete(study)
            session.execute(delete(Backfill).filter_by(study_uid=study_uid))

    def audit(self, after: int, limit: int, study_uid: str | None) -> list[AuditRecord]:
        events = select(AuditEvent).where(AuditEvent.id > after).order_by(AuditEvent.id).limit(limit)
        with self._database.read() as session:
            rows = session.scalars(events.filter_by(study_uid=study_uid) if study_uid else events)
            return [AuditRecord.model_validate(row, from_attributes=True) for row in rows]

    def backfill(self, study_uid: str, pulled: bool) -> Literal["pull", "wait", "pulled"]:
        """Note a study as backfilled, so that it queues behind live ones, and say what to do about it."""
        with self._database.write() as session:
            row = session.scalar(select(Backfill).filter_by(study_uid=study_uid)) or Backfill(
                study_uid=study_uid
            )
            row.pulled = bool(row.pulled) or pulled
            session.add(row)
            if row.pulled:
                return "pulled"
            behind = self._queue.depth(session, backfill=True)[0] >= BACKFILL_AHEAD
            return "wait" if behind or not self._pipeline.spool.has_room() else "pull"

    def note_view(self, action: str, actor: str, study_uid: str = "") -> None:
        if time.monotonic() - self._viewed_since > _VIEW_SECONDS:
            self._viewed, self._viewed_since = set(), time.monotonic()
        if (action, actor, study_uid) not in self._viewed:
            with self._database.write() as session:
                session.add(AuditEvent(action=action, actor=actor, study_uid=study_uid))
            self._viewed.add((action, actor, study_uid))

    @contextmanager
    def _changing(self, study_uid: str, action: str, actor: str) -> Iterator[tuple[Session, Study]]:
        with self._database.write() as session:
            yield session, find(session, study_uid)
            session.add(AuditEvent(action=action, actor=actor, study_uid=study_uid))


def find(session: Session, study_uid: str) -> Study:
    if (study := session.scalar(select(Study).filter_by(uid=study_uid))) is None:
        raise UnknownStudyError("no such study")
    return study


def _summary(study: Study) -> dict[str, Any]:
    names = StudySummary.__annotations__.keys() - {"number"}
    return json.loads(study.result) | {"number": study.id} | {name: getattr(study, name) for name in names}  # type: ignore[no-any-return]
