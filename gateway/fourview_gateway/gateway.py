"""Put the gateway's parts together, and start and stop them in order."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from fastapi import APIRouter
from sqlalchemy import select

from fourview.dicom.image import Image
from fourview.models.engine import Engine
from fourview.models.scoring import accepted_kinds, first_card
from fourview.pixels.loader import Loader
from fourview.result import Result
from fourview_gateway.clock import Clock
from fourview_gateway.inbound.intake import Intake
from fourview_gateway.inbound.listener import Listener
from fourview_gateway.models.changes import ModelChanges
from fourview_gateway.models.engine_health import EngineHealth, require_deliverable
from fourview_gateway.models.shadow import IS_SETTLED, ShadowWorker
from fourview_gateway.monitoring.metrics import Metrics
from fourview_gateway.outbound.outbox import Outbox
from fourview_gateway.outbound.senders import Sender, make_sender
from fourview_gateway.settings import Settings
from fourview_gateway.state.database import Database
from fourview_gateway.state.leases import LEASE_SECONDS, WorkQueue
from fourview_gateway.state.retention import remove_expired
from fourview_gateway.state.schedule import Schedule
from fourview_gateway.state.spool import Spool
from fourview_gateway.state.tables import Revision, ShadowScore, Study
from fourview_gateway.studies.actions import Actions
from fourview_gateway.studies.worker import StudyWorker
from fourview_gateway.threads import Threads
from fourview_gateway.web.app import serve_http
from fourview_gateway.web.audit import AuditLog
from fourview_gateway.web.records import Records
from fourview_gateway.web.services import Services
from fourview_gateway.web.status import StatusCollector, StatusReader

_STOP_SECONDS = 15
_RECALLED = 5000  # revisions, enough for the windows of 25 devices


class Gateway:
    """The parts, wired together. Nothing runs until `run_gateway` or a test drives them."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        health: EngineHealth,
        loader: Loader,
        spare_loader: Loader,
        senders: Mapping[str, Sender],
        clock: Clock,
    ) -> None:
        self._settings, self._database, self._clock = settings, database, clock
        self._health, self._loader = health, loader
        metrics, spool = Metrics(), Spool(settings)
        self.schedule = Schedule(database, clock)
        self.outbox = outbox = Outbox(settings, database, senders, metrics, clock)

        # Studies that have failed get a worker and a decoder of their own, so that they delay no other.
        live_first = [(Study.failures == 0) & (Study.backfill == backfill) for backfill in (False, True)]
        failing = [(Study.failures > 0) & (Study.backfill == backfill) for backfill in (False, True)]
        queue, retries = (WorkQueue(database, clock, Study, lanes) for lanes in (live_first, failing))
        self.worker, self.retry_worker = (
            StudyWorker(settings, database, its_queue, spool, its_loader, health, outbox, metrics, clock)
            for its_queue, its_loader in ((queue, loader), (retries, spare_loader))
        )

        shadows = WorkQueue(database, clock, ShadowScore, [IS_SETTLED])
        self.shadow_worker = ShadowWorker(
            database, shadows, spool, spare_loader, health.engine, metrics, clock
        )
        self._model_changes = ModelChanges(database, health.engine, clock)

        status = StatusReader(settings, database, spool, health, clock)
        metrics.registry.register(StatusCollector(status.read))
        audit = AuditLog(database, clock)
        self.services = Services(
            settings=settings,
            spool=spool,
            intake=Intake(database, queue, spool, settings.max_queue, self._start_decoding, metrics, clock),
            records=Records(database, spool, loader, health.engine, audit),
            actions=Actions(database, queue, spool, loader, outbox, clock),
            audit=audit,
            health=health,
            metrics=metrics,
            status=status.read,
        )

    def recover(self) -> None:
        """Finish what the last run left undone. Its studies and deliveries are simply still due."""
        self.schedule.restart()
        self.services.intake.recover()
        self._expire()
        self.outbox.readdress()
        self._recall_recent_scores()
        self._model_changes.record()

    def keep_house(self) -> None:
        self.schedule.follow_clock()
        while self._expire():
            pass
        self.services.audit.flush()
        if self._model_changes.record():
            self.shadow_worker.catch_up()
        if cards := self._health.engine.cards:
            self.services.metrics.drift.keep_only(cards)

    def _recall_recent_scores(self) -> None:
        """Fill the windows that drift is measured on, as they were before the restart."""
        device = Study.manufacturer + " " + Study.device_model
        recent = select(Revision.result, device).join(Study).order_by(Revision.id.desc()).limit(_RECALLED)
        with self._database.read() as session:
            for result, name in reversed(session.execute(recent).all()):
                self.services.metrics.drift.add(Result.model_validate_json(result), name)

    def _expire(self) -> int:
        folder = self.services.spool.images
        return remove_expired(self._database, folder, self._settings.retention_hours, self._clock())

    def _start_decoding(self, image: Image) -> None:
        cards = self._health.engine.cards
        if cards and not image.reason and image.kind in (None, *accepted_kinds(cards)):
            self._loader.offer(image.path, first_card(cards).preprocessing)


@contextmanager
def run_gateway(
    settings: Settings,
    database: Database,
    engine: Engine,
    clock: Clock,
    on_engine_failure: Callable[[], None] = lambda: None,
) -> Iterator[Gateway]:
    """Run the workers, and keep both listeners open, inside the block."""
    health = EngineHealth(engine, settings, on_engine_failure)
    health.probe(patience=None)
    require_deliverable(engine.cards, settings)
    senders = {destination.name: make_sender(destination, settings) for destination in settings.destinations}

    with ExitStack() as stack:
        loader = stack.enter_context(Loader(isolate_all=True))
        loader.start_children()
        spare_loader = stack.enter_context(Loader(workers=1, isolate_all=True))
        gateway = Gateway(settings, database, health, loader, spare_loader, senders, clock)
        gateway.recover()
        services = gateway.services
        routers = _optional_routers(settings, services.records, engine, loader)
        listener = stack.enter_context(Listener(settings, services.spool, services.intake))
        stack.enter_context(_working(gateway, workers=loader.workers + 1))
        listener.start()
        stack.callback(listener.stop)
        stack.enter_context(serve_http(services, routers))
        yield gateway


def _optional_routers(
    settings: Settings, records: Records, engine: Engine, loader: Loader
) -> list[APIRouter]:
    if not settings.similar_index:
        return []
    from fourview_gateway.web.similar import SimilarCases, make_router

    return [make_router(SimilarCases(settings.similar_index, records, engine, loader))]


@contextmanager
def _working(gateway: Gateway, workers: int) -> Iterator[None]:
    threads, outbox = Threads(), gateway.outbox
    retries, shadows = gateway.retry_worker, gateway.shadow_worker
    queues: list[WorkQueue[Any]] = [
        gateway.worker.queue,
        retries.queue,
        shadows.queue,
        *outbox.queues.values(),
    ]

    def work(step: Callable[[], bool], wait: Callable[[], None]) -> None:
        if not step():
            wait()

    def renew_leases() -> None:
        for queue in queues:
            queue.renew()

    for _ in range(workers):
        threads.start("studies", partial(work, gateway.worker.work_once, gateway.worker.queue.wait))
    threads.start("retries", partial(work, retries.work_once, retries.queue.wait))
    threads.start("shadows", partial(work, shadows.work_once, shadows.queue.wait))
    for destination, queue in outbox.queues.items():
        threads.start("outbox", partial(work, partial(outbox.deliver_once, destination), queue.wait))
    threads.start("leases", renew_leases, interval=LEASE_SECONDS / 3)
    threads.start("housekeeping", gateway.keep_house, interval=1)
    threads.start("models", gateway.services.health.refresh, interval=2)
    try:
        yield
    finally:
        threads.stopping.set()
        for queue in queues:
            queue.wake(workers)
        threads.join(_STOP_SECONDS)
