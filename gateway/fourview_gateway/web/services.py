"""What the HTTP routes need of the gateway."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from fourview_gateway.inbound.intake import Intake
from fourview_gateway.models.engine_health import EngineHealth
from fourview_gateway.monitoring.metrics import Metrics
from fourview_gateway.settings import Settings
from fourview_gateway.state.spool import Spool
from fourview_gateway.studies.actions import Actions
from fourview_gateway.web.audit import AuditLog
from fourview_gateway.web.records import Records
from fourview_gateway.web.status import GatewayStatus


@dataclass(frozen=True)
class Services:
    settings: Settings
    spool: Spool
    intake: Intake
    records: Records
    actions: Actions
    audit: AuditLog
    health: EngineHealth
    metrics: Metrics
    status: Callable[[], GatewayStatus]


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _actor(request: Request) -> str:
    return f"http@{request.client.host if request.client else 'unknown'}"


Injected = Annotated[Services, Depends(_services)]
Actor = Annotated[str, Depends(_actor)]
