"""Lease a due study, carry out what `decide` says, and write the outcome."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from fourview.dicom.image import Fault, Image
from fourview.errors import EngineError
from fourview.exams.preparation import decode_images
from fourview.models.engine import Cards
from fourview.models.scoring import first_card, prepare_for, score
from fourview.pixels.loader import Loader
from fourview_gateway.clock import Clock
from fourview_gateway.models.engine_health import EngineHealth
from fourview_gateway.models.shadow import queue_shadows
from fourview_gateway.monitoring.logs import safe_text
from fourview_gateway.monitoring.metrics import Metrics
from fourview_gateway.outbound.outbox import Outbox
from fourview_gateway.outbound.pictures import HEAT_MAPS, contact_sheet
from fourview_gateway.outbound.report import EncodedReport, write_report
from fourview_gateway.settings import Settings
from fourview_gateway.state.database import Database
from fourview_gateway.state.facts import dump_image
from fourview_gateway.state.leases import Lease, WorkQueue
from fourview_gateway.state.spool import Spool, is_intact
from fourview_gateway.state.tables import Instance, IssuedReport, Study
from fourview_gateway.studies.decide import (
    Decode,
    Mishap,
    Outcome,
    Report,
    Retry,
    Revise,
    Score,
    StudyFacts,
    decide,
    retry,
)
from fourview_gateway.studies.rows import read_study, write_outcome

log = logging.getLogger(__name__)

_CHANGED_ON_DISK = Fault("temporary", "the stored file has been damaged; send the image again")
_NEEDS_NO_MODEL = ~Study.in_doubt & ~Study.rescore


@dataclass(frozen=True)
class StudyWorker:
    """Any number of threads may call `work_once`."""

    settings: Settings
    database: Database
    queue: WorkQueue[Study]
    spool: Spool
    loader: Loader
    health: EngineHealth
    outbox: Outbox
    metrics: Metrics
    clock: Clock

    def work_once(self) -> bool:
        """Move the study that is due first to its next outcome. Return whether there was one."""
        conditions = [_NEEDS_NO_MODEL] if self.health.fault else []
        with self.queue.lease(*conditions) as lease:
            if lease:
                self._advance(lease)
            return lease is not None

    def _advance(self, lease: Lease) -> None:
        with self.database.read() as session:
            if (row := session.get(Study, lease.row_id)) is None:
                return
            stored = study = read_study(row, self.spool.images, self.spool.is_arriving(row.uid))
        if study.rescore:  # this release may read what an earlier one could not
            study = replace(study, images=[_undamaged(image) for image in study.images])

        cards, report = self.health.engine.cards, None
        while True:
            try:
                decision = decide(study, cards, self.settings, self.clock())
                if isinstance(decision, Report):
                    report = self._write_report(row, study, decision)
                if isinstance(decision, Outcome):
                    break
                study = self._step(row, study, decision, cards)
            except Exception as error:  # noqa: BLE001  (one study must not stop the others)
                mishap = self._mishap(error, cards)
                if study.mishap:  # not even giving up has worked
                    decision, report = retry(study, mishap, self.settings, self.clock()), None
                    break
                study = replace(study, mishap=mishap)

        learnt = [
            new for old, new in zip(stored.images, study.images, strict=True) if new.decoded != old.decoded
        ]
        if self._write(lease, row, learnt, decision, report):
            self._announce(row, study, decision)

    def _step(self, row: Study, study: StudyFacts, step: Decode | Score, cards: Cards) -> StudyFacts:
        """Return the study with what the step has shown."""
        if isinstance(step, Decode):
            with self.metrics.stage("preprocess"):
                settings = first_card(cards).preprocessing
                images, _ = decode_images(study.images, step.images, settings, self.loader)
            return replace(study, images=_blame_the_disk(row, study.images, images))

        prepared = prepare_for(study.uid, step.images, cards, self.loader)
        images = _blame_the_disk(row, step.images, prepared.images)
        if images != list(prepared.images):
            return replace(study, images=images)
        with self.metrics.stage("inference"), self.health.scoring(cards):
            scored = score(prepared, cards, self.health.engine, with_paths=False)
        if any(breast.model for breast in scored.result.breasts.values()):
            self.health.succeeded()
        return replace(study, images=images, scored=scored)

    def _mishap(self, error: Exception, cards: Cards) -> Mishap:
        return Mishap(safe_text(error), isinstance(error, EngineError) and self.health.is_to_blame(cards))

    def _write_report(self, row: Study, study: StudyFacts, decision: Report) -> EncodedReport:
        revision, sheet = row.revisions[-1], None
        with self.metrics.stage("report"):
            with self.database.read() as session:
                issued = select(IssuedReport).filter_by(study_uid=study.uid).order_by(IssuedReport.number)
                predecessors = [
                    (found.series_uid, found.sop_uid) for found in session.scalars(issued) if found.sop_uid
                ]
                copied = select(Instance.attributes).filter_by(file=revision.identity_file)
                attributes = json.loads(session.scalars(copied).one())
                heat_maps = HEAT_MAPS.validate_json(session.merge(revision, load=False).heat_maps)
            if self.settings.send_heat_maps and decision.with_pictures and any(m.heat for m in heat_maps):
                sheet = contact_sheet(decision.result, heat_maps, self.spool.images, self.loader)
            patient = next(image for image in study.images if image.path.name == revision.identity_file)
            return write_report(decision.result, study.images, patient, attributes, predecessors, sheet)

    def _write(
        self,
        lease: Lease,
        seen: Study,
        learnt: Sequence[Image],
        outcome: Outcome,
        report: EncodedReport | None,
    ) -> bool:
        """Write what was learnt, and the outcome unless the study has changed and is due again."""
        with self.queue.finish(lease) as (session, study):
            if study is None:
                return False
            _store_facts(session, learnt)
            has_grown = study.arrivals != seen.arrivals  # by objects that cannot change a score
            if study.version != seen.version or (has_grown and not isinstance(outcome, Revise)):
                return False
            if has_grown:
                outcome = replace(outcome, due_at=study.due_at)
            now = self.clock()
            write_outcome(session, study, outcome, now)
            if report:
                self.outbox.add(session, study.revisions[-1], report)
                queue_shadows(study, self.health.engine, now)
            study.settle(now)
            return True

    def _announce(self, row: Study, study: StudyFacts, outcome: Outcome) -> None:
        if isinstance(outcome, Revise):
            seconds, image = self.clock() - study.last_arrival_at, outcome.exam.patients[0]
            self.metrics.count_result(
                outcome.scored.result, seconds, f"{image.manufacturer} {image.device_model}"
            )
            log.info("study %d has a new revision: %s", row.id, outcome.scored.result.status)
        elif isinstance(outcome, Retry) and outcome.counts:
            log.error("study %d will be tried again: %s", row.id, outcome.reason)
        elif outcome.due_at is None:
            self.outbox.wake()
            self.loader.forget({image.path for image in study.images})


def _undamaged(image: Image) -> Image:
    return replace(image, decoded=None) if image.damage and not image.unavailable else image


def _blame_the_disk(row: Study, before: Sequence[Image], after: Sequence[Image]) -> list[Image]:
    """Damage is a fact about an image only if its file still holds the bytes that were received."""
    return [
        replace(old, unavailable=_CHANGED_ON_DISK)
        if new.damage != old.damage and new.damage and not is_intact(new.path, instance.digest)
        else new
        for instance, old, new in zip(row.instances, before, after, strict=True)
    ]


def _store_facts(session: Session, images: Sequence[Image]) -> None:
    if images:
        session.execute(update(Instance), [{"id": i.arrival, "facts": dump_image(i)} for i in images])
