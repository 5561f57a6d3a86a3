"""Move one study a step along: receiving -> scored -> reported."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from fourview.engines import Cards
from fourview.errors import EngineError
from fourview.exam import Exam
from fourview.heatmaps import HeatMap
from fourview.image import Image
from fourview.loader import Loader
from fourview.result import Result, Selection
from fourview.scoring import accepted_kinds, first_card, is_demo, prepare_for, score
from fourview_gateway import lifecycle
from fourview_gateway.health import EngineHealth
from fourview_gateway.logs import safe_text
from fourview_gateway.metrics import Metrics
from fourview_gateway.outbound.outbox import Outbox
from fourview_gateway.outbound.report import Report, write_report
from fourview_gateway.pictures import HEAT_MAPS, contact_sheet
from fourview_gateway.settings import Settings
from fourview_gateway.spool import Spool
from fourview_gateway.state.database import Database
from fourview_gateway.state.images import REMOVED, current_images
from fourview_gateway.state.tables import AuditEvent, Revision, Study
from fourview_gateway.workers import back_off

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

    def head_start(self, image: Image) -> None:
        """Start preprocessing while the image is still being made durable."""
        cards = self.health.engine.cards
        if cards and not image.reason and image.kind in (None, *accepted_kinds(cards)):
            self.loader.offer(image.path, first_card(cards).preprocessing)

    def advance(self, study_id: int) -> None:
        with suppress(_StaleError):
            snapshot, cards = self._load(study_id), self.health.engine.cards
            try:
                self._report(snapshot) if snapshot.study.state == "scored" else self._examine(snapshot)
            except (_StaleError, OperationalError):
                raise
            except Exception as error:
                if isinstance(error, EngineError) and self._is_engines_fault(cards):
                    raise
                self._failed(snapshot, error)

    def _examine(self, snapshot: _Snapshot) -> None:
        cards, study, revision = self.health.cards(), snapshot.study, snapshot.revision
        with self.metrics.stage("preprocess"):
            prepared = prepare_for(study.uid, snapshot.images, cards, self.loader)
        exam, selection = prepared.exam, prepared.selection(with_paths=False)
        old = Result.model_validate_json(revision.result) if revision else None
        pending = lifecycle.pending(selection, revision.number if revision else 0, is_demo(cards))

        if old and lifecycle.outranks(old, exam):
            if exam.images and (until := self._busy_until(study, complete=False)):
                return self._wait(snapshot, old, until)  # the rest may be on its way again
            return self._keep(snapshot, lifecycle.with_late_images(old, exam))
        if old and revision and revision.basis == lifecycle.basis(exam):
            return self._keep(snapshot, old.model_copy(update={"skipped": selection.skipped}))
        if not exam.complete and (until := self._busy_until(study, complete=False)):
            return self._wait(snapshot, pending, until)
        if old:
            self._wait(snapshot, pending, study.due_at)  # the old scores are no longer current
        with self.metrics.stage("inference"):
            result, heat_maps = score(prepared, cards, self.health.engine, with_paths=False)
        if result.status != "not_scored":
            self.health.succeeded()
        if old and revision and revision.identity == study.identity and lifecycle.says_the_same(result, old):
            return self._keep(
                snapshot, old.model_copy(update={"skipped": selection.skipped}), exam, heat_maps
            )
        return self._revise(snapshot, result, exam, heat_maps)

    def _wait(self, snapshot: _Snapshot, shown: Result, until: float | None) -> None:
        with self._changing(snapshot) as (_, study):
            _show(study, shown)
            study.due_at = until

    def _keep(
        self, snapshot: _Snapshot, result: Result, exam: Exam | None = None, heat_maps: Sequence[HeatMap] = ()
    ) -> None:
        """The latest revision stands."""
        with self._changing(snapshot) as (_, study):
            revision = study.revisions[-1]
            if not revision.report_uid:
                revision.result = result.model_dump_json()
            if exam:
                revision.basis, revision.heat_maps = lifecycle.basis(exam), HEAT_MAPS.dump_json([*heat_maps])
            _show(study, result)
            study.state = "scored"

    def _revise(
        self,
        snapshot: _Snapshot,
        result: Result,
        exam: Exam | None,
        heat_maps: list[HeatMap],
        error: str | None = None,
    ) -> None:
        number = snapshot.revision.number + 1 if snapshot.revision else 1
        result = result.model_copy(update={"revision": number})
        revision = Revision(number=number, result=result.model_dump_json(), basis="", complete=True)
        revision.heat_maps = HEAT_MAPS.dump_json(heat_maps)
        if exam:
            revision.basis, revision.complete = lifecycle.basis(exam), exam.complete
        with self._changing(snapshot) as (session, study):
            revision.identity = study.identity
            study.revisions.append(revision)
            _show(study, result)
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
            result = lifecycle.unscored(selection, f"scoring keeps failing: {reason}", demo)
            return self._revise(snapshot, result, None, [], reason)
        with self._changing(snapshot) as (_, study):
            study.failures, study.due_at = (
                failures,
                time.time() + back_off(failures, self.settings.longest_retry_seconds),
            )
            if failures >= MAX_FAILURES:
                study.state, study.error, study.due_at = (
                    "set_aside",
                    f"cannot write the report: {reason}",
                    None,
                )
        return None

    def _busy_until(self, study: Study, complete: bool) -> float | None:
        """When to look again; None if the study has been quiet for long enough."""
        until = study.last_image_at + (
            self.settings.quiet_seconds if complete else self.settings.incomplete_seconds
        )
        if until > time.time():
            return until
        return time.time() + _LOOK_AGAIN_SECONDS if self.spool.is_arriving(study.uid) else None

    def _is_engines_fault(self, cards: Cards) -> bool:
        """An outage, or a change of version since `cards`, is not held against a study."""
        return bool(self.health.fault or self.health.probe(afresh=True)) or self.health.engine.cards != cards

    def _write_report(self, snapshot: _Snapshot) -> Report:
        with self.database.read() as session:
            if (study := session.get(Study, snapshot.study.id)) is None:
                raise _StaleError
            predecessor = next((r.report for r in reversed(study.revisions) if r.report_uid), None)
            result, heat_maps = (
                Result.model_validate_json(study.revisions[-1].result),
                study.revisions[-1].heat_maps,
            )
        sheet = None
        if self.settings.send_heat_maps and result.status != "not_scored":
            sheet = contact_sheet(result, HEAT_MAPS.validate_json(heat_maps), self.spool.images, self.loader)
        return write_report(result, [i for i in snapshot.images if i.reason != REMOVED], predecessor, sheet)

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


def _show(study: Study, result: Result) -> None:
    study.result = result.model_dump_json()
    study.rank = max(
        (b.percentile for b in result.breasts.values() if b.percentile is not None), default=None
    )
