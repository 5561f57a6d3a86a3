"""Put each change of model, version or role into the audit record."""

from collections.abc import Collection

from sqlalchemy import select

from fourview.models.card import Card
from fourview.models.engine import Engine
from fourview.models.failures import Failure
from fourview_gateway.clock import Clock
from fourview_gateway.state.database import Database
from fourview_gateway.state.tables import AuditEvent

_ACTION = "models"


class ModelChanges:
    def __init__(self, database: Database, engine: Engine, clock: Clock) -> None:
        self._database, self._engine, self._clock = database, engine, clock
        events = select(AuditEvent.detail).filter_by(study_uid="", action=_ACTION)
        with database.read() as session:
            self._recorded = session.scalar(events.order_by(AuditEvent.id.desc()).limit(1))

    def record(self) -> bool:
        """Add an event if the models are not those of the last one, and return whether it did."""
        engine = self._engine
        roles: dict[str, Collection[Card | Failure]] = {
            "live": engine.cards.values(),
            "shadow": engine.shadows.values(),
            "failed": engine.failures,
        }
        detail = "; ".join(
            f"{role}: " + ", ".join(sorted(f"{each.model} version {each.version}" for each in versions))
            for role, versions in roles.items()
            if versions
        )
        if not detail or detail == self._recorded:
            return False
        with self._database.write() as session:
            session.add(AuditEvent(time=self._clock(), action=_ACTION, actor="gateway", detail=detail))
        self._recorded = detail
        return True
