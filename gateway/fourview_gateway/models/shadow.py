"""Score reported studies with the shadow models while the gateway is idle. Nothing here is ever delivered."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import exists, select

from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.models.engine import Engine
from fourview.models.scoring import prepare_for, score
from fourview.pixels.loader import Loader
from fourview.result import BreastScore, Result
from fourview.system.retry import back_off
from fourview.types import Side
from fourview_gateway.clock import Clock
from fourview_gateway.monitoring.logs import safe_text
from fourview_gateway.monitoring.metrics import Metrics
from fourview_gateway.state.database import Database
from fourview_gateway.state.facts import load_image
from fourview_gateway.state.leases import Lease, WorkQueue
from fourview_gateway.state.spool import Spool
from fourview_gateway.state.tables import ShadowScore, Study

log = logging.getLogger(__name__)

Breasts = Mapping[Side, BreastScore]
BREASTS: TypeAdapter[Breasts] = TypeAdapter(Breasts)
IS_SETTLED = exists().where(Study.id == ShadowScore.study_id, ~Study.in_doubt)
_MOST_ATTEMPTS = 8
_LOADING_SECONDS, _LAST_STUDIES = 600, 200
_LONGEST_PAUSE = 60


class _BusyError(Exception):
    """Live work has come, and goes first."""


def queue_shadows(study: Study, engine: Engine, now: float) -> None:
    """Have each shadow model score the study that has not yet, within the caller's transaction."""
    known = {(row.model, row.version) for row in study.shadows}
    for card in (card for card in engine.shadows.values() if (card.model, card.version) not in known):
        study.shadows.append(ShadowScore(model=card.model, version=card.version, demo=card.demo, due_at=now))


def agreement(live: Breasts, shadow: Breasts) -> bool | None:
    """Return whether they flag the same breasts, or None if no breast has a flag from both."""
    flags = [(live[side].flagged, shadow[side].flagged) for side in Side]
    compared = [ours == theirs for ours, theirs in flags if None not in (ours, theirs)]
    return all(compared) if compared else None


@dataclass(frozen=True)
class ShadowWorker:
    database: Database
    queue: WorkQueue[ShadowScore]
    spool: Spool
    loader: Loader
    engine: Engine
    metrics: Metrics
    clock: Clock

    def work_once(self) -> bool:
        """Make the shadow score that is due first. Return False if there is none, or no time for it."""
        if self._is_busy():
            return False
        with self.queue.lease() as lease:
            if lease:
                self._work(lease)
            return lease is not None

    def catch_up(self) -> None:
        """Queue the studies that were reported while a shadow model was still loading."""
        now = self.clock()
        with self.database.write() as session:
            for study in session.scalars(select(Study).order_by(Study.id.desc()).limit(_LAST_STUDIES)).all():
                for last in study.revisions[-1:]:
                    if (
                        last.report_uid
                        and last.created_at > now - _LOADING_SECONDS
                        and study.has_files(session)
                    ):
                        queue_shadows(study, self.engine, now)

    def _work(self, lease: Lease) -> None:
        with self.database.read() as session:
            if (row := session.get(ShadowScore, lease.row_id)) is None:
                return
            images = [load_image(instance, self.spool.images) for instance in row.study.instances]
            live = Result.model_validate_json(row.study.revisions[-1].result)
        try:
            breasts = self._score(row, live.study_uid, images)
        except _BusyError:
            with self.queue.finish(lease):
                return
        except Exception as error:  # noqa: BLE001  (whatever a shadow model does, it harms nothing else)
            self._failed(lease, safe_text(error))
            return
        finally:
            self.loader.forget({image.path for image in images})
        with self.queue.finish(lease) as (_, done):
            if done:
                done.breasts, done.agrees = (
                    BREASTS.dump_json(breasts).decode(),
                    agreement(live.breasts, breasts),
                )
                done.due_at = done.error = None
                self.metrics.count_shadow(done.model, done.version, breasts, done.agrees)

    def _score(self, row: ShadowScore, study_uid: str, images: Sequence[Image]) -> Breasts:
        served = (*self.engine.shadows.values(), *self.engine.cards.values())  # it may have been promoted
        cards = {
            card.model: card for card in served if (card.model, card.version) == (row.model, row.version)
        }
        if not cards:
            raise FourviewError("the version is not in service")
        prepared = prepare_for(study_uid, images, cards, self.loader)
        for image in prepared.exam.skipped:
            if image.cause == "temporary":
                raise FourviewError(image.reason)
        if self._is_busy():
            raise _BusyError
        return score(prepared, cards, self.engine, with_paths=False).result.breasts

    def _failed(self, lease: Lease, reason: str) -> None:
        with self.queue.finish(lease) as (_, row):
            if row:
                row.failures, row.error = row.failures + 1, reason
                row.due_at = self.clock() + back_off(row.failures, _LONGEST_PAUSE)
                if row.failures >= _MOST_ATTEMPTS:
                    row.due_at = None
                    self.metrics.shadows.labels(row.model, row.version, "failed").inc()
                    log.warning(
                        "study %d has no score from %s in shadow: %s", row.study_id, row.model, reason
                    )

    def _is_busy(self) -> bool:
        """Return whether an object is arriving, or a study is being worked on or waiting for that."""
        due = select(Study.id).where(Study.due_at <= self.clock(), Study.failures == 0).limit(1)
        with self.database.read() as session:
            return bool(self.spool.transfers()) or session.scalar(due) is not None
