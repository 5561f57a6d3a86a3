"""Health, metrics and the JSON API."""

import io
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client.exposition import choose_encoder
from pydantic import Field

from fourview.data.sheets import write_rows
from fourview_gateway.web.audit import AuditRecord
from fourview_gateway.web.records import Search, ShadowSummary, StudyDetail, StudySummary
from fourview_gateway.web.services import Actor, Injected
from fourview_gateway.web.status import GatewayStatus
from fourview_gateway.web.tables import LIVE_COLUMNS, SHADOW_COLUMNS, live_row, shadow_cells

router = APIRouter()


class Export(Search):
    shadow: str = Field("", description="The shadow model whose scores are given; by default, the last")
    names: bool = Field(False, description="Add the column patient_name")


@router.get("/healthz")
async def alive() -> Literal["ok"]:
    """The process is running."""
    return "ok"


@router.get("/readyz")
def ready(gateway: Injected) -> Literal["ready"]:
    """The models answer real requests; otherwise 503."""
    if gateway.health.probe():
        raise HTTPException(503, "the engine cannot score; /api/status says why")
    return "ready"


@router.get("/metrics", response_class=Response)
def metrics(gateway: Injected, request: Request) -> Response:
    """Prometheus metrics."""
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(gateway.metrics.registry), media_type=media_type)


@router.get("/api/status")
def status(gateway: Injected) -> GatewayStatus:
    """Models, queues, disk and destinations."""
    return gateway.status()


@router.get("/api/studies")
def list_studies(gateway: Injected, actor: Actor, search: Annotated[Search, Query()]) -> list[StudySummary]:
    """One page of studies, each with its current result."""
    return gateway.records.search(search, actor)


@router.get("/api/studies.csv", response_class=Response)
def export_studies(gateway: Injected, actor: Actor, search: Annotated[Export, Query()]) -> Response:
    """Every study that matches, newest first, as CSV."""
    columns = [*LIVE_COLUMNS, *SHADOW_COLUMNS]
    if search.names:
        columns.insert(2, "patient_name")

    def cells(study: StudySummary) -> list[object]:
        row = live_row(study) | shadow_cells(study, search.shadow) | {"patient_name": study.patient_name}
        return [row[name] for name in columns]

    def pieces() -> Iterator[str]:
        yield _csv([columns])
        for page in gateway.records.pages(search, actor):
            yield _csv(map(cells, page))

    headers = {"Content-Disposition": 'attachment; filename="studies.csv"'}
    return StreamingResponse(pieces(), media_type="text/csv", headers=headers)


@router.post("/api/studies/{study_uid:path}/rescore", status_code=204)
def rescore_study(gateway: Injected, actor: Actor, study_uid: str) -> None:
    """Score the study again with the current models. A different result is a new revision."""
    gateway.actions.rescore(study_uid, actor)


@router.post("/api/studies/{study_uid:path}/retry", status_code=204)
def retry_deliveries(gateway: Injected, actor: Actor, study_uid: str) -> None:
    """Try the study's undelivered reports now."""
    gateway.actions.retry(study_uid, actor)


@router.get("/api/studies/{study_uid:path}")
def get_study(gateway: Injected, actor: Actor, study_uid: str) -> StudyDetail:
    """The current result, with every revision and delivery."""
    return gateway.records.study(study_uid, actor)


@router.delete("/api/studies/{study_uid:path}", status_code=204)
def delete_study(gateway: Injected, actor: Actor, study_uid: str) -> None:
    """Remove the study's images, results and undelivered reports. Its audit record stays."""
    gateway.actions.delete(study_uid, actor)


@router.get("/api/shadow")
def shadow(gateway: Injected) -> list[ShadowSummary]:
    """How often each shadow version has agreed. `/api/studies?discordant=true` lists where it has not."""
    return gateway.records.shadow_summaries()


@router.get("/api/audit")
def audit(
    gateway: Injected,
    after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    study_uid: str | None = None,
) -> list[AuditRecord]:
    """What was received, scored, sent and viewed, and each change of model, from the id after `after`."""
    return gateway.audit.read(after, limit, study_uid)


@router.put("/api/backfills")
def note_backfill(
    gateway: Injected, study_uid: str, pulled: bool = False
) -> Literal["pull", "wait", "pulled"]:
    """Used by `fourview backfill`: queue a study behind live ones, and remember once it has been pulled."""
    return gateway.actions.note_backfill(study_uid, pulled)


def _csv(rows: Iterable[Iterable[object]]) -> str:
    write_rows(text := io.StringIO(), rows)
    return text.getvalue()
