"""The gateway's present state, for the API and as Prometheus gauges."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from fourview.models.card import Card
from fourview.types import Frozen
from fourview_gateway.state.queue import StudyQueue
from fourview_gateway.state.tables import Delivery, Study
from fourview_gateway.studies.pipeline import Pipeline


class QueueStatus(Frozen):
    studies: int
    oldest_seconds: float


class Status(Frozen):
    engine_fault: str | None
    models: list[Card]
    queues: dict[str, QueueStatus]
    set_aside: int
    undelivered: dict[str, int]  # by destination
    disk_free_bytes: int
    accepting: bool


def read_status(pipeline: Pipeline, queue: StudyQueue) -> Status:
    waiting = (
        select(Delivery.destination, func.count())
        .where(Delivery.due_at.is_not(None))
        .group_by(Delivery.destination)
    )
    with pipeline.database.read() as session:
        depths = {name: queue.depth(session, name == "backfill") for name in ("live", "backfill")}
        return Status(
            engine_fault=pipeline.health.fault,
            models=list(pipeline.health.engine.cards.values()),
            queues={
                name: QueueStatus(studies=count, oldest_seconds=age) for name, (count, age) in depths.items()
            },
            set_aside=session.scalar(select(func.count()).where(Study.state == "set_aside")) or 0,
            undelivered=dict.fromkeys(pipeline.outbox.destinations, 0) | dict(session.execute(waiting).all()),
            disk_free_bytes=pipeline.spool.free_bytes(),
            accepting=pipeline.spool.has_room() and not queue.is_full(session, backfill=False),
        )


@dataclass(eq=False)
class StatusCollector(Collector):
    read: Callable[[], Status]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self.read()
        for name, documentation, value in (
            ("engine_up", "Whether the last inference succeeded", not status.engine_fault),
            ("accepting", "Whether new studies are taken", status.accepting),
            ("disk_free_bytes", "Free space in the state folder", status.disk_free_bytes),
            ("set_aside_studies", "Studies that kept failing", status.set_aside),
        ):
            yield GaugeMetricFamily(f"fourview_{name}", documentation, float(value))
        queues = status.queues.items()
        yield _gauge("queue_studies", "Studies due for work", ["queue"], {(n,): q.studies for n, q in queues})
        yield _gauge(
            "queue_age_seconds", "The longest wait", ["queue"], {(n,): q.oldest_seconds for n, q in queues}
        )
        undelivered = {(name,): count for name, count in status.undelivered.items()}
        yield _gauge("undelivered_reports", "Reports in the outbox", ["destination"], undelivered)
        models = {(card.model, card.version, str(card.demo).lower()): 1 for card in status.models}
        yield _gauge("model_info", "The models in use", ["model", "version", "demo"], models)


def _gauge(
    name: str, documentation: str, labels: list[str], samples: Mapping[Any, float]
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"fourview_{name}", documentation, labels=labels)
    for values, sample in samples.items():
        gauge.add_metric(values, sample)
    return gauge
