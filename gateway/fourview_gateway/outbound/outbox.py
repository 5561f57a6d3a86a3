"""Durable deliveries of what is true now. Each destination has its own queue, so none holds up another."""

import logging
from collections.abc import Mapping

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from fourview.result import Result
from fourview.system.retry import back_off
from fourview_gateway.clock import Clock
from fourview_gateway.monitoring.logs import safe_text
from fourview_gateway.monitoring.metrics import Metrics
from fourview_gateway.outbound.report import EncodedReport
from fourview_gateway.outbound.senders import Parcel, Sender
from fourview_gateway.peers.association import PeerDownError
from fourview_gateway.settings import Settings
from fourview_gateway.state.database import Database
from fourview_gateway.state.leases import Lease, WorkQueue
from fourview_gateway.state.tables import AuditEvent, Delivery, IssuedReport, Revision, Study

log = logging.getLogger(__name__)

# A new revision cancels the waiting deliveries, so one that still waits is of its study's last revision.
_IS_TRUE_NOW = exists().where(
    Revision.id == Delivery.revision_id, Study.id == Revision.study_id, ~Study.in_doubt
)


class _NoLongerTrueError(Exception):
    """The study has changed since the delivery was leased."""


class Outbox:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        senders: Mapping[str, Sender],
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        self._settings, self._database, self._senders = settings, database, senders
        self._metrics, self._clock = metrics, clock
        self.queues = {
            name: WorkQueue(database, clock, Delivery, [(Delivery.destination == name) & _IS_TRUE_NOW])
            for name in senders
        }
        self._outages: dict[str, tuple[int, float]] = {}  # failed connections in a row, and the last's time

    def add(self, session: Session, revision: Revision, report: EncodedReport) -> None:
        """Queue the report within the caller's transaction, so that a revision gets one report or none."""
        revision.report_uid, revision.report, revision.capture = report.uid, report.file, report.capture
        names = {"study_uid": revision.study.uid, "series_uid": report.series_uid, "sop_uid": report.uid}
        session.add(IssuedReport(number=revision.number, **names))
        self._address(revision)

    def wake(self, at_once: bool = False) -> None:
        if at_once:
            self._outages.clear()
        for queue in self.queues.values():
            queue.wake()

    def readdress(self) -> None:
        """Fit waiting reports to the settings: those for a removed destination go to the others."""
        with self._database.write() as session:
            for delivery in session.scalars(select(Delivery).where(Delivery.due_at.is_not(None))).all():
                revision = delivery.revision
                if self._senders and not (delivery.destination in self._senders and self._may_send(revision)):
                    delivery.due_at, delivery.error = None, "withdrawn when the settings changed"
                    log.warning("delivery %d to %s: %s", delivery.id, delivery.destination, delivery.error)
                    self._address(revision)
                    revision.study.settle(self._clock())

    def deliver_once(self, destination: str) -> bool:
        """Try the report that is due first. Return whether there was one."""
        failures, failed_at = self._outages.get(destination, (0, 0.0))
        if failures and 0 <= self._clock() - failed_at < back_off(
            failures, self._settings.longest_retry_seconds
        ):
            return False
        with self.queues[destination].lease() as lease:
            if lease:
                self._deliver(destination, lease)
            return lease is not None

    def _deliver(self, destination: str, lease: Lease) -> None:
        def confirm() -> None:
            with self._database.read() as session:
                _require_true(session, lease)

        try:
            with self._database.read() as session:
                revision = _require_true(session, lease).revision
                files = [file for file in (revision.report, revision.capture) if file]
                parcel = Parcel(revision.report_uid or "", files, revision.result, confirm)
                study = revision.study
            with self._metrics.stage("deliver"):
                self._senders[destination].send(parcel)
        except _NoLongerTrueError:
            with self.queues[destination].finish(lease):
                pass
        except Exception as error:  # noqa: BLE001  (whatever it is, the report must be tried again)
            self._failed(destination, lease, error)
        else:
            self._delivered(destination, lease, study, revision)

    def _may_send(self, revision: Revision) -> bool:
        return self._settings.allow_demo_model or not Result.model_validate_json(revision.result).demo

    def _address(self, revision: Revision) -> None:
        known = {delivery.destination: delivery for delivery in revision.deliveries}
        for name in self._senders if self._may_send(revision) else ():
            if name not in known:
                revision.deliveries.append(Delivery(destination=name, due_at=self._clock()))
            elif not known[name].delivered_at:
                known[name].due_at = self._clock()

    def _delivered(self, destination: str, lease: Lease, study: Study, revision: Revision) -> None:
        self._outages.pop(destination, None)
        self._metrics.deliveries.labels(destination, "delivered").inc()
        with self.queues[destination].finish(lease) as (session, delivery):
            now, detail = self._clock(), revision.report_uid
            session.add(
                AuditEvent(time=now, action="sent", actor=destination, study_uid=study.uid, detail=detail)
            )
            if delivery:
                delivery.due_at, delivery.delivered_at, delivery.error = None, now, None
                delivery.revision.study.settle(now)
        log.info("study %d, revision %d: delivered to %s", study.id, revision.number, destination)

    def _failed(self, destination: str, lease: Lease, error: Exception) -> None:
        log.warning("delivery %d will be tried again: %s", lease.row_id, safe_text(error))
        self._metrics.deliveries.labels(destination, "failed").inc()
        now = self._clock()
        if isinstance(error, PeerDownError):
            self._outages[destination] = self._outages.get(destination, (0, now))[0] + 1, now
        with self.queues[destination].finish(lease) as (_, delivery):
            if delivery and delivery.due_at is not None:
                delivery.failures += 1
                delivery.error = safe_text(error)
                delivery.due_at = now + back_off(delivery.failures, self._settings.longest_retry_seconds)


def _require_true(session: Session, lease: Lease) -> Delivery:
    waiting = (
        select(Delivery).filter_by(id=lease.row_id, lease=lease.token).where(Delivery.due_at.is_not(None))
    )
    if (delivery := session.scalar(waiting.where(_IS_TRUE_NOW))) is None:
        raise _NoLongerTrueError
    return delivery
