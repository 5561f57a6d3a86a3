"""Search the stored studies, and show one with its revisions and pictures. Each look is audited."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Literal

from pydantic import Field, computed_field
from sqlalchemy import func, or_, select
from sqlalchemy.orm import selectinload

from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.models.engine import Engine
from fourview.models.heatmaps import HeatMap
from fourview.models.scoring import is_demo
from fourview.pixels.loader import Loader
from fourview.result import Result
from fourview.types import Array, Frozen
from fourview_gateway.models.shadow import BREASTS, Breasts
from fourview_gateway.outbound.pictures import HEAT_MAPS, hung
from fourview_gateway.state.database import Database
from fourview_gateway.state.facts import load_image
from fourview_gateway.state.spool import Spool
from fourview_gateway.state.tables import ShadowScore, Study
from fourview_gateway.studies.decide import IGNORED, State
from fourview_gateway.studies.rows import UnknownStudyError, find_study, shown_result
from fourview_gateway.web.audit import AuditLog

_SHOWN_COLUMNS = (
    *("state", "error", "patient_id", "patient_name", "accession", "study_date", "last_image_at"),
    *("age", "manufacturer", "device_model"),
)


class Search(Frozen):
    q: str = Field(
        "", max_length=256, description="The start of a patient ID, patient name or accession number"
    )
    state: State | Literal[""] = Field("", description="By default, every state but `ignored`")
    since: date | None = Field(None, description="The first study date")
    until: date | None = Field(None, description="The last study date")
    discordant: bool = Field(False, description="Only studies that a shadow model flags otherwise")
    sort: Literal["newest", "score"] = Field(
        "newest", description="Scores rank by percentile in each model's card"
    )
    limit: int = Field(50, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=10**9)


class ShadowRecord(Frozen):
    model: str
    model_version: str
    demo: bool
    breasts: Breasts = Field(description="Empty while it waits, or if it has failed")
    agrees: bool | None = Field(description="Whether it flags the breasts that the live model flags")
    error: str | None


class ShadowSummary(Frozen):
    model: str
    model_version: str
    studies: int
    waiting: int
    failed: int
    compared: int = Field(description="Studies with a flag from both models")
    discordant: int

    @computed_field(description="The share of the compared studies that are not discordant")
    def agreement(self) -> float | None:
        return 1 - self.discordant / self.compared if self.compared else None


class StudySummary(Result):
    number: int = Field(description="Names the study in the logs")
    state: State
    error: str | None
    patient_id: str
    patient_name: str
    accession: str
    study_date: str
    age: int | None
    manufacturer: str
    device_model: str
    last_image_at: datetime
    shadows: list[ShadowRecord]


class PatientRecord(Frozen):
    patient_id: str
    issuer: str
    name: str
    birth_date: str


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
    in_doubt: bool = Field(description="New objects may change the result, so waiting reports are held")
    conflicting_patients: list[PatientRecord] = Field(description="Empty unless the images are of several")


@dataclass(frozen=True)
class Records:
    database: Database
    spool: Spool
    loader: Loader
    engine: Engine
    audit: AuditLog

    def pages(self, search: Search, actor: str) -> Iterator[list[StudySummary]]:
        """Yield every match, newest first. Studies that arrive meanwhile shift nothing."""
        search, before = search.model_copy(update={"sort": "newest", "limit": 1000, "offset": 0}), None
        self.audit.note_view("exported", actor)
        while page := self.search(search, actor, before):
            yield page
            before = page[-1].number

    def search(self, search: Search, actor: str, before: int | None = None) -> list[StudySummary]:
        found = select(Study.id).where(
            Study.state == search.state if search.state else Study.state != IGNORED
        )
        if before:
            found = found.where(Study.id < before)
        if search.since or search.until:
            days = search.since or date.min, search.until or date.max
            first, last = (day.isoformat().replace("-", "") for day in days)
            found = found.where(Study.study_date.between(first, last))
        if search.discordant:
            found = found.where(~Study.in_doubt, Study.shadows.any(ShadowScore.agrees.is_(False)))
        if start := search.q.strip():
            columns = (Study.patient_id, Study.patient_name, Study.accession)
            found = found.where(or_(*(column.between(start, start + chr(0x10FFFF)) for column in columns)))
        order = (Study.rank.desc(), Study.id.desc()) if search.sort == "score" else (Study.id.desc(),)
        page = found.order_by(*order).limit(search.limit).offset(search.offset)
        studies = select(Study).where(Study.id.in_(page)).order_by(*order)
        self.audit.note_view("listed", actor)
        with self.database.read() as session:
            rows = session.scalars(
                studies.options(selectinload(Study.revisions), selectinload(Study.shadows))
            )
            return [StudySummary(**self._summary(study)) for study in rows]

    def shadow_summaries(self) -> list[ShadowSummary]:
        row = ShadowScore
        counts = select(
            row.model,
            row.version.label("model_version"),
            func.count().label("studies"),
            func.count(row.due_at).label("waiting"),
            func.count().filter(row.due_at.is_(None), row.breasts.is_(None)).label("failed"),
            func.count(row.agrees).label("compared"),
            func.count().filter(row.agrees.is_(False)).label("discordant"),
        )
        with self.database.read() as session:
            found = session.execute(counts.group_by(row.model, row.version).order_by(func.min(row.id)))
            return [ShadowSummary(**summary._asdict()) for summary in found]

    def study(self, study_uid: str, actor: str) -> StudyDetail:
        with self.database.read() as session:
            study = find_study(session, study_uid)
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
            detail = StudyDetail(
                **self._summary(study),
                revisions=revisions,
                images_removed=not study.has_files(session),
                in_doubt=study.in_doubt,
                conflicting_patients=json.loads(study.conflict or "[]"),
            )
        self.audit.note_view("viewed", actor, study_uid)
        return detail

    def images(self, study_uid: str) -> tuple[Image, ...]:
        """Return the objects of a study whose result is not in doubt."""
        with self.database.read() as session:
            study = find_study(session, study_uid)
            if study.in_doubt:
                raise FourviewError("the study is still arriving")
            return tuple(load_image(row, self.spool.images) for row in study.instances)

    def heat_maps(self, study_uid: str) -> list[HeatMap]:
        """Return the current result's heat maps, for the images that are still here."""
        with self.database.read() as session:
            study = find_study(session, study_uid)
            if study.in_doubt or not study.revisions:
                return []
            present = {instance.file for instance in study.instances if not instance.removed}
            heat_maps = HEAT_MAPS.validate_json(study.revisions[-1].heat_maps)
            return [found for found in heat_maps if found.file in present]

    def picture(self, study_uid: str, file: str, actor: str) -> tuple[Array, Array]:
        """Return an image and its heat, hung for reading."""
        for found in self.heat_maps(study_uid):
            if found.file == file:
                self.audit.note_view("viewed", actor, study_uid)
                return hung(found, self.spool.images, self.loader)
        raise UnknownStudyError("no such image")

    def _summary(self, study: Study) -> dict[str, Any]:
        columns = {name: getattr(study, name) for name in _SHOWN_COLUMNS}
        shadows = [
            ShadowRecord(
                model=row.model,
                model_version=row.version,
                demo=row.demo,
                breasts=BREASTS.validate_json(row.breasts or "{}"),
                agrees=row.agrees,
                error=row.error,
            )
            for row in study.shadows
            if not study.in_doubt
        ]
        return (
            dict(shown_result(study, is_demo(self.engine.cards)))
            | columns
            | {"number": study.id, "shadows": shadows}
        )
