"""Durable deliveries. Each destination has its own thread, so none holds up another."""

import logging
import threading
import time

from sqlalchemy import select

from fourview.result import Result
from fourview.system.retry import back_off
from fourview_gateway.monitoring.logs import safe_text
from fourview_gateway.monitoring.metrics import Metrics
from fourview_gateway.outbound.report import Report
from fourview_gateway.outbound.senders import Parcel, make_sender
from fourview_gateway.peers.association import PeerDownError
from fourview_gateway.settings import Settings
from fourview_gateway.state.database import Database
from fourview_gateway.state.tables import AuditEvent, Delivery, Revision

log = logging.getLogger(__name__)

_IDLE_SECONDS = 1.0


class Outbox:
    def __init__(self, settings: Settings, database: Database, metrics: Metrics) -> None:
        self._database, self._metrics, self._longest = database, metrics, settings.longest_retry_seconds
        self._senders = {
            destination.name: make_sender(destination, settings) for destination in settings.destinations
        }
        self._allow_demo = settings.allow_demo_model
        self.destinations = list(self._senders)
        self._woken = {name: threading.Event() for name in self.destinations}
        self._outages = dict.fromkeys(self.destinations, 0)
        self._paused_until = dict.fromkeys(self.destinations, 0.0)

    def add(self, revision: Revision, report: Report) -> None:
        """Within the caller's transaction, so that a revision gets its one report or none."""
        revision.report_uid, revision.report, revision.capture = report.uid, report.file, report.capture
        for (
            earlier
        ) in revision.study.revisions:  # what has been corrected must not arrive, or block its correction
            for delivery in earlier.deliveries:
                if delivery.due_at:
                    delivery.due_at, delivery.error = None, f"replaced by revision {revision.number}"
        self._address(revision)

    def wake(self, at_once: bool = False) -> None:
        for name, woken in self._woken.items():
            if at_once:
                self._paused_until[name] = 0
            woken.set()

    def readdress(self) -> None:
        """Fit waiting reports to the settings: those for a removed destination go to the others."""
        with self._database.write() as session:
            for delivery in session.scalars(select(Delivery).where(Delivery.due_at.is_not(None))).all():
                revision = delivery.revision
                if self.destinations and not (
                    delivery.destination in self.destinations and self._may_send(revision)
                ):
                    delivery.due_at, delivery.error = None, "withdrawn when the settings changed"
                    log.warning("delivery %d to %s: %s", delivery.id, delivery.destination, delivery.error)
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

    def _may_send(self, revision: Revision) -> bool:
        return self._allow_demo or not Result.model_validate_json(revision.result).demo

    def _address(self, revision: Revision) -> None:
        known = {delivery.destination: delivery for delivery in revision.deliveries}
        for name in self.destinations if self._may_send(revision) else ():
            if name not in known:
                revision.deliveries.append(Delivery(destination=name, due_at=time.time()))
            elif not known[name].delivered_at:
                known[name].due_at = time.time()

    def _next(self, destination: str) -> tuple[int, float, Parcel | None]:
        waiting = select(Delivery).where(Delivery.destination == destination, Delivery.due_at.is_not(None))
        with self._database.read() as session:
            if (delivery := session.scalar(waiting.order_by(Delivery.due_at).limit(1))) is None:
                return 0, float("inf"), None
            revision = delivery.revision
            files = [file for file in (revision.report, revision.capture) if file]
            return (
                delivery.id,
                delivery.due_at or 0,
                Parcel(revision.report_uid or "", files, revision.result),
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
            if (delivery := session.get(Delivery, delivery_id)) and delivery.due_at:
                delivery.failures += 1
                delivery.error = safe_text(error)
                delivery.due_at = time.time() + back_off(delivery.failures, self._longest)
