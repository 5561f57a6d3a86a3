"""Put the gateway's parts together, and start and stop them in order."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from fastapi import APIRouter
from sqlalchemy import select

from fourview.errors import EngineError
from fourview.models.engine import Engine
from fourview.pixels.loader import Loader
from fourview_gateway.inbound.intake import Intake
from fourview_gateway.inbound.listener import Listener
from fourview_gateway.monitoring.metrics import Metrics
from fourview_gateway.outbound.outbox import Outbox
from fourview_gateway.settings import Settings
from fourview_gateway.state.database import Database
from fourview_gateway.state.queue import StudyQueue
from fourview_gateway.state.spool import Spool
from fourview_gateway.state.tables import Instance
from fourview_gateway.studies.health import EngineHealth, require_deliverable
from fourview_gateway.studies.pipeline import Pipeline
from fourview_gateway.studies.retention import remove_expired
from fourview_gateway.web.app import serve_http
from fourview_gateway.web.records import Records
from fourview_gateway.web.services import Services
from fourview_gateway.web.status import StatusCollector, read_status
from fourview_gateway.workers import Workers

_STOP_SECONDS = 15


@contextmanager
def run_gateway(
    settings: Settings,
    database: Database,
    engine: Engine,
    on_engine_failure: Callable[[], None] = lambda: None,
) -> Iterator[Services]:
    """Both listeners are open inside the block."""
    metrics, spool = Metrics(), Spool(settings)
    queue, outbox = StudyQueue(database, settings.max_queue), Outbox(settings, database, metrics)
    health = EngineHealth(engine, settings, on_engine_failure)
    health.probe()
    require_deliverable(engine.cards, settings)
    _recover(settings, database, spool, outbox)

    with ExitStack() as stack:
        loader = stack.enter_context(Loader())
        loader.start_children()
        pipeline = Pipeline(settings, database, spool, loader, health, outbox, metrics)
        intake = Intake(database, queue, metrics, pipeline.head_start)
        status = partial(read_status, pipeline, queue)
        metrics.registry.register(StatusCollector(status))
        services = Services(settings, spool, intake, Records(pipeline, queue), health, metrics, status)

        routers = _optional_routers(pipeline)
        listener = stack.enter_context(Listener(settings, spool, intake))
        stack.enter_context(_working(pipeline, queue))
        listener.start()
        stack.callback(listener.stop)
        stack.enter_context(serve_http(services, routers))
        yield services


def _optional_routers(pipeline: Pipeline) -> list[APIRouter]:
    if not pipeline.settings.similar_index:
        return []
    from fourview_gateway.studies.similar import SimilarCases
    from fourview_gateway.web.similar import make_router

    return [make_router(SimilarCases(pipeline.settings.similar_index, pipeline))]


def _recover(settings: Settings, database: Database, spool: Spool, outbox: Outbox) -> None:
    """Finish what a crash cut short. Studies and deliveries need nothing: they are still due."""
    with database.read() as session:
        spool.sweep(lambda name: session.scalar(select(Instance.id).filter_by(file=name)) is not None)
    remove_expired(database, spool.images, settings.retention_hours)
    outbox.readdress()


@contextmanager
def _working(pipeline: Pipeline, queue: StudyQueue) -> Iterator[None]:
    workers = Workers()

    def advance() -> None:
        try:
            with queue.take() as study_id:
                if study_id is not None:
                    pipeline.advance(study_id)
        except EngineError:  # already logged; the study stays due
            workers.stopping.wait(0.5)

    def expire() -> None:
        if not remove_expired(pipeline.database, pipeline.spool.images, pipeline.settings.retention_hours):
            workers.stopping.wait(1)

    def follow_models() -> None:
        if not workers.stopping.wait(2):
            pipeline.health.refresh()

    for _ in range(pipeline.loader.workers + 1):
        workers.start("pipeline", advance)
    for destination in pipeline.outbox.destinations:
        workers.start("outbox", partial(pipeline.outbox.deliver_next, destination))
    workers.start("retention", expire)
    workers.start("models", follow_models)
    try:
        yield
    finally:
        workers.stopping.set()
        queue.wake(everyone=True)
        pipeline.outbox.wake()
        workers.join(_STOP_SECONDS)
