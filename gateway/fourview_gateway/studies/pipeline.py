"""Move one study a step along: receiving -> scored -> reported."""

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from fourview.dicom.image import Image
from fourview.errors import EngineError
from fourview.exams.exam import Exam, assemble
from fourview.exams.preparation import Prepared
from fourview.models.engine import Cards
from fourview.models.heatmaps import HeatMap
from fourview.models.scoring import Scored, accepted_kinds, first_card, is_demo, prepare_for, score, unscored
from fourview.pixels.loader import Loader
from fourview.result import Result, Selection
from fourview.system.retry import back_off
from fourview_gateway.monitoring.logs import safe_text
from fourview_gateway.monitoring.metrics import Metrics
from fourview_gateway.outbound.outbox import Outbox
from fourview_gateway.outbound.pictures import HEAT_MAPS, contact_sheet
from fourview_gateway.outbound.report import Report, write_report
from fourview_gateway.settings import Settings
from fourview_gateway.state.database import Database
from fourview_gateway.state.images import current_images
from fourview_gateway.state.spool import Spool
from fourview_gateway.state.tables import AuditEvent, Revision, Study
from fourview_gateway.studies import lifecycle
from fourview_gateway.studies.health import EngineHealth
from fourview_gateway.studies.identity import Identity, deciding_image

log = logging.getLogger(__name__)

MAX_FAILURES = 5
_LOOK_AGAIN_SECONDS = 0.25


class _StaleError(Exception):
    """The study changed while it was worked on. It is due again, so this work is dropped."""


@dataclass(frozen=True)
class _Snapshot:
    study: Study
    images: list[Image]
    revision: Revision | None  # the latest


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    database: Database
    spool: Spool
    loader: Loader
    health: EngineHealth
    outbox: Outbox
    metrics: Metrics
    _recent: deque[tuple[object, Scored]] = field(default_factory=lambda: deque(maxlen=16))

    def head_start(self, image: Image) -> None:
        """Start preprocessing while the image is still being made durable."""
        cards = self.health.engine.cards
        if cards and not image.reason and image.kind in (None, *accepted_kinds(cards)):
            self.loader.offer(image.path, first_card(cards).preprocessing)

    def advance(self, study_id: int) -> None:
        """Raises EngineError, and counts it against no study, while the engine is known to be down."""
        with suppress(_StaleError):
            snapshot = self._load(study_id)
            cards = self.health.cards() if snapshot.study.state == "receiving" else None
            try:
                self._examine(snapshot, cards) if cards else self._report(snapshot)
            except (_StaleError, OperationalError):
                raise
            except Exception as error:  # noqa: BLE001  (one study must not stop the others)
                if isinstance(error, EngineError):
                    self.health.probe(afresh=True)
                if cards in (None, self.health.engine.cards):  # else a version has changed under us
                    self._failed(snapshot, error)

    def _examine(self, snapshot: _Snapshot, cards: Cards) -> None:
        study, revision = snapshot.study, snapshot.revision
        with self.metrics.stage("preprocess"):
            prepared = prepare_for(study.uid, snapshot.images, cards, self.loader)
        exam, selection = prepared.exam, prepared.selection(with_paths=False)
        identity = Identity.read(deciding_image(exam).path)
        until = None if exam.complete else self._busy_until(study, complete=False)

        old = Result.model_validate_json(revision.result) if revision else None
        if old and lifecycle.outranks(old, exam):
            if exam.images and until:
                return self._wait(snapshot, old, until)  # the rest may be on its way again
            return self._keep(snapshot, lifecycle.with_late_images(old, exam))
        standing = None
        if old and revision and revision.identity == identity.digest:
            standing = old.model_copy(update={"skipped": selection.skipped})
            if revision.basis == lifecycle.basis(exam):
                return self._keep(snapshot, standing)
        if until:
            return self._wait(
                snapshot, lifecycle.pending(selection, old.revision if old else 0, is_demo(cards)), until
            )

        scored = self._score(prepared, cards)
        if standing and lifecycle.says_the_same(scored.result, standing):
            return self._keep(snapshot, standing, exam, scored.heat_maps)
        return self._revise(snapshot, scored, exam, identity)

    def _score(self, prepared: Prepared, cards: Cards) -> Scored:
        """A twin or a dose report that lands meanwhile makes the work stale, but need not repeat it."""
        key = (lifecycle.basis(prepared.exam), [card.model_dump_json() for card in cards.values()])
        scored = next((scored for known, scored in [*self._recent] if known == key), None)
        if scored is None:
            with self.metrics.stage("inference"):
                scored = score(prepared, cards, self.health.engine, with_paths=False)
            if scored.heat_maps:
                self.health.succeeded()
                self._recent.append((key, scored))
        skipped = prepared.selection(with_paths=False).skipped
        return scored._replace(result=scored.result.model_copy(update={"skipped": skipped}))

    def _wait(self, snapshot: _Snapshot, shown: Result, until: float) -> None:
        with self._changing(snapshot) as (_, study):
            study.show(shown)
            study.due_at = until

    def _keep(
        self, snapshot: _Snapshot, result: Result, exam: Exam | None = None, heat_maps: Sequence[HeatMap] = ()
    ) -> None:
        """The latest revision stands. With `exam`, it now rests on other copies of the same images."""
        with self._changing(snapshot) as (_, study):
            revision = study.revisions[-1]
            if not revision.report_uid:
                revision.result = result.model_dump_json()
            if exam:
                revision.basis, revision.heat_maps = lifecycle.basis(exam), HEAT_MAPS.dump_json([*heat_maps])
            study.show(result)
            study.state = "scored"

    def _revise(
        self, snapshot: _Snapshot, scored: Scored, exam: Exam, identity: Identity, error: str | None = None
    ) -> None:
        number = snapshot.revision.number + 1 if snapshot.revision else 1
        result = scored.result.model_copy(update={"revision": number})
        revision = Revision(
            number=number,
            result=result.model_dump_json(),
            heat_maps=HEAT_MAPS.dump_json(scored.heat_maps),
            basis="" if error else lifecycle.basis(exam),
            complete=exam.complete or bool(error),
            identity=identity.digest,
            identity_file=identity.file,
        )
        with self._changing(snapshot) as (session, study):
            study.revisions.append(revision)
            study.show(result)
            identity.show_on(study)
            study.state, study.failures, study.error = "scored", 0, error
            study.due_at = self._busy_until(study, revision.complete) or time.time()
            detail = f"revision {number}: {result.status}"
            session.add(AuditEvent(action="scored", actor="gateway", study_uid=study.uid, detail=detail))
        self.metrics.count_result(result, time.time() - study.last_image_at)
        log.info("study %d, %s", study.id, detail)

    def _report(self, snapshot: _Snapshot) -> None:
        revision, report = snapshot.revision, None
        assert revision is not None
        if not revision.report_uid:
            if until := self._busy_until(snapshot.study, revision.complete):
                with self._changing(snapshot) as (_, study):
                    study.due_at = until
                return
            with self.metrics.stage("report"):
                report = self._write_report(snapshot)
        with self._changing(snapshot) as (_, study):
            if report:
                self.outbox.add(study.revisions[-1], report)
            study.state, study.due_at = "set_aside" if study.error else "reported", None
            study.settle()
        self.outbox.wake()
        self.loader.forget({image.path for image in snapshot.images})

    def _failed(self, snapshot: _Snapshot, error: Exception) -> None:
        reason, failures = safe_text(error), snapshot.study.failures + 1
        log.error("study %d fails (%d of %d): %s", snapshot.study.id, failures, MAX_FAILURES, reason)
        self.loader.forget({image.path for image in snapshot.images})
        if failures >= MAX_FAILURES and snapshot.study.state == "receiving":
            selection, demo = Selection(study_uid=snapshot.study.uid), is_demo(self.health.engine.cards)
            result = unscored(selection, f"scoring keeps failing: {reason}", demo)
            exam = assemble(snapshot.study.uid, snapshot.images)
            return self._revise(
                snapshot, Scored(result, []), exam, Identity.read(deciding_image(exam).path), reason
            )
        with self._changing(snapshot) as (_, study):
            study.failures = failures
            study.due_at = time.time() + back_off(failures, self.settings.longest_retry_seconds)
            if failures >= MAX_FAILURES:
                study.state, study.due_at = "set_aside", None
                study.error = f"cannot write the report: {reason}"
        return None

    def _busy_until(self, study: Study, complete: bool) -> float | None:
        """When to look again; None if the study has been quiet for long enough."""
        until = study.last_image_at + (
            self.settings.quiet_seconds if complete else self.settings.incomplete_seconds
        )
        if until > time.time():
            return until
        return time.time() + _LOOK_AGAIN_SECONDS if self.spool.is_arriving(study.uid) else None

    def _write_report(self, snapshot: _Snapshot) -> Report:
        with self.database.read() as session:
            if (study := session.get(Study, snapshot.study.id)) is None:
                raise _StaleError
            predecessor = next((r.report for r in reversed(study.revisions) if r.report_uid), None)
            revision = study.revisions[-1]
            result = Result.model_validate_json(revision.result)
            heat_maps = HEAT_MAPS.validate_json(revision.heat_maps)
        sheet = None
        if self.settings.send_heat_maps and heat_maps:
            sheet = contact_sheet(result, heat_maps, self.spool.images, self.loader)
        patient = next(image for image in snapshot.images if image.path.name == revision.identity_file)
        return write_report(result, snapshot.images, patient, predecessor, sheet)

    def _load(self, study_id: int) -> _Snapshot:
        with self.database.read() as session:
            if (study := session.get(Study, study_id)) is None or study.due_at is None:
                raise _StaleError
            images = current_images(study.instances, self.spool.images)
            return _Snapshot(study, images, study.revisions[-1] if study.revisions else None)

    @contextmanager
    def _changing(self, snapshot: _Snapshot) -> Iterator[tuple[Session, Study]]:
        with self.database.write() as session:
            study = session.get(Study, snapshot.study.id)
            if study is None or study.generation != snapshot.study.generation:
                raise _StaleError
            yield session, study
