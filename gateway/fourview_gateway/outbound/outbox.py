"""Durable deliveries. Each destination has its own thread, so none holds up another."""

import logging
import threading
import time

from sqlalchemy import exists, select
from sqlalchemy.orm import aliased

from fourview_gateway.association import PeerDownError
from fourview_gateway.logs import safe_text
from fourview_gateway.metrics import Metrics
from fourview_gateway.outbound.report import Report
from fourview_gateway.outbound.senders import Parcel, make_sender
from fourview_gateway.settings import Settings
from fourview_gateway.state.database import Database
from fourview_gateway.state.tables import AuditEvent, Delivery, Revision
from fourview_gateway.workers import back_off

log = logging.getLogger(__name__)

_IDLE_SECONDS = 1.0


class Outbox:
    def __init__(self, settings: Settings, database: Database, metrics: Metrics) -> None:
        self._database, self._metrics, self._longest = database, metrics, settings.longest_retry_seconds
        self._senders = {
            destination.name: make_sender(destination, settings) for destination in settings.destinations
        }
        self.destinations = list(self._senders)
        self._woken = {name: threading.Event() for name in self.destinations}
        self._outages = dict.fromkeys(self.destinations, 0)
        self._paused_until = dict.fromkeys(self.destinations, 0.0)

    def add(self, revision: Revision, report: Report) -> None:
        """Within the caller's transaction, so that a revision gets its one report or none."""
        revision.report_uid, revision.report, revision.capture = report.uid, report.file, report.capture
        self._address(revision)

    def wake(self, at_once: bool = False) -> None:
        for name, woken in self._woken.items():
            if at_once:
                self._paused_until[name] = 0
            woken.set()

    def readdress(self) -> None:
        """Reports that wait for a destination that is no longer configured go to the configured ones."""
        stranded = select(Delivery).where(
            Delivery.due_at.is_not(None), Delivery.destination.not_in(self.destinations)
        )
        with self._database.write() as session:
            deliveries = session.scalars(stranded).all()
            if deliveries:
                log.warning("%d reports wait for a destination that is no longer configured", len(deliveries))
            for delivery in deliveries if self.destinations else ():
                revision = delivery.revision
                revision.deliveries.remove(delivery)
                self._address(revision)
                revision.study.settle()

    def deliver_next(self, destination: str) -> None:
        """Send the report that is due first, or wait a while."""
        self._woken[destination].clear()
        delivery_id, due_at, parcel = self._next(destination)
        if (wait := max(due_at, self._paused_until[destination]) - time.time()) > 0 or parcel is None:
            self._woken[destination].wait(min(wait, _IDLE_SECONDS))
            return
        try:
            with self._metrics.stage("deliver"):
                self._senders[destination].send(parcel)
        except Exception as error:  # noqa: BLE001  (whatever it is, the report must be tried again)
            self._failed(destination, delivery_id, error)
        else:
            self._delivered(destination, delivery_id)

    def _address(self, revision: Revision) -> None:
        addressed = {delivery.destination for delivery in revision.deliveries}
        revision.deliveries += [
            Delivery(destination=n, due_at=time.time()) for n in self.destinations if n not in addressed
        ]

    def _next(self, destination: str) -> tuple[int, float, Parcel | None]:
        """A study's revisions leave in order, so that the last to arrive is the current one."""
        earlier, its = aliased(Revision), aliased(Delivery)
        blocked = exists().where(
            earlier.study_id == Revision.study_id,
            earlier.number < Revision.number,
            its.revision_id == earlier.id,
            its.destination == destination,
            its.delivered_at.is_(None),
        )
        query = (
            select(
                Delivery.id,
                Delivery.due_at,
                Revision.report_uid,
                Revision.report,
                Revision.capture,
                Revision.result,
            )
            .join(Revision)
            .where(Delivery.destination == destination, Delivery.due_at.is_not(None), ~blocked)
            .order_by(Delivery.due_at)
        )
        with self._database.read() as session:
            if (row := session.execute(query.limit(1)).first()) is None:
                return 0, float("inf"), None
        return (
            row.id,
            row.due_at,
            Parcel(row.report_uid, [*filter(None, (row.report, row.capture))], row.result),
        )

    def _delivered(self, destination: str, delivery_id: int) -> None:
        self._outages[destination] = 0
        self._metrics.deliveries.labels(destination, "delivered").inc()
        with self._database.write() as session:
            if delivery := session.get(Delivery, delivery_id):
                delivery.due_at, delivery.delivered_at, delivery.error = None, time.time(), None
                revision, study = delivery.revision, delivery.revision.study
                study.settle()
                session.add(
                    AuditEvent(
                        action="sent", actor=destination, study_uid=study.uid, detail=revision.report_uid
                    )
                )
                log.info("study %d, revision %d: delivered to %s", study.id, revision.number, destination)

    def _failed(self, destination: str, delivery_id: int, error: Exception) -> None:
        log.warning("delivery %d will be tried again: %s", delivery_id, safe_text(error))
        self._metrics.deliveries.labels(destination, "failed").inc()
        if isinstance(error, PeerDownError):
            self._outages[destination] += 1
            self._paused_until[destination] = time.time() + back_off(
                self._outages[destination], self._longest
            )
        with self._database.write() as session:
            if delivery := session.get(Delivery, delivery_id):
                delivery.failures += 1
                delivery.error = safe_text(error)
                delivery.due_at = time.time() + back_off(delivery.failures, self._longest)
