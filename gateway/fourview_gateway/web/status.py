"""The gateway's present state, for the API and as Prometheus gauges."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from fourview.models.card import Card
from fourview.models.failures import Failure
from fourview.types import Frozen
from fourview_gateway.clock import Clock
from fourview_gateway.models.engine_health import EngineHealth
from fourview_gateway.settings import Settings
from fourview_gateway.state.backlog import read_backlog
from fourview_gateway.state.database import Database
from fourview_gateway.state.spool import Spool
from fourview_gateway.state.tables import Delivery, Study
from fourview_gateway.studies.decide import IGNORED, SET_ASIDE


class QueueStatus(Frozen):
    studies: int
    oldest_seconds: float


class GatewayStatus(Frozen):
    engine_fault: str | None
    models: list[Card]
    shadows: list[Card]
    failed_versions: list[Failure]
    runtimes: dict[str, str | None]  # by model: what ran its last inference
    queues: dict[str, QueueStatus]
    failing: int  # studies that are being tried again
    set_aside: int
    undelivered: dict[str, int]  # by destination
    disk_free_bytes: int
    accepting: bool
    idle_seconds: float | None  # since the newest study's last image


@dataclass(frozen=True)
class StatusReader:
    settings: Settings
    database: Database
    spool: Spool
    health: EngineHealth
    clock: Clock

    def read(self) -> GatewayStatus:
        waiting = select(Delivery.destination, func.count()).where(Delivery.due_at.is_not(None))
        undelivered = {destination.name: 0 for destination in self.settings.destinations}
        failing = select(func.count()).where(Study.due_at.is_not(None), Study.failures > 0)
        newest = select(Study.last_image_at).where(Study.state != IGNORED)
        engine = self.health.engine
        with self.database.read() as session:
            live, backfill = (read_backlog(session, self.clock(), backfill) for backfill in (False, True))
            last_image_at = session.scalar(newest.order_by(Study.id.desc()).limit(1))
            return GatewayStatus(
                engine_fault=self.health.fault,
                models=list(self.health.engine.cards.values()),
                shadows=list(engine.shadows.values()),
                failed_versions=list(engine.failures),
                idle_seconds=last_image_at and max(self.clock() - last_image_at, 0),
                runtimes={model: engine.runtime(card) for model, card in engine.cards.items()},
                queues={"live": QueueStatus(**live._asdict()), "backfill": QueueStatus(**backfill._asdict())},
                failing=session.scalar(failing) or 0,
                set_aside=session.scalar(select(func.count()).where(Study.state == SET_ASIDE)) or 0,
                undelivered=undelivered | dict(session.execute(waiting.group_by(Delivery.destination)).all()),
                disk_free_bytes=self.spool.free_bytes(),
                accepting=self.spool.has_room() and live.studies < self.settings.max_queue,
            )


@dataclass(eq=False)
class StatusCollector(Collector):
    read: Callable[[], GatewayStatus]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self.read()
        for name, documentation, value in (
            ("engine_up", "Whether the last inference succeeded", not status.engine_fault),
            ("accepting", "Whether new studies are taken", status.accepting),
            ("disk_free_bytes", "Free space in the state folder", status.disk_free_bytes),
            ("failing_studies", "Studies that have failed, and are being tried again", status.failing),
            ("failed_versions", "Model versions that cannot take their role", len(status.failed_versions)),
            ("idle_seconds", "Time since a new study last arrived", status.idle_seconds or 0),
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
        expected = {
            (card.model,): 1 - rank / 100
            for card in status.models
            if card.threshold is not None and (rank := card.percentile(card.threshold)) is not None
        }
        yield _gauge(
            "expected_flag_ratio", "The share of breasts flagged in the card's data", ["model"], expected
        )


def _gauge(
    name: str, documentation: str, labels: list[str], samples: Mapping[Any, float]
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"fourview_{name}", documentation, labels=labels)
    for values, sample in samples.items():
        gauge.add_metric(values, sample)
    return gauge
