"""The web console. Pages only read; their buttons call the API."""

from datetime import datetime
from typing import Annotated, Any, get_args
from urllib.parse import quote, urlencode

import cv2
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from fourview.models.heatmaps import colours
from fourview.models.scoring import is_demo
from fourview.result import DEMO_NOTICE, RESEARCH_NOTICE
from fourview.types import Side
from fourview_gateway.outbound.pictures import HANGING
from fourview_gateway.studies.decide import State
from fourview_gateway.web.records import Search
from fourview_gateway.web.services import Actor, Injected, Services

router = APIRouter(include_in_schema=False)


def _local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


_templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
_templates.globals |= {
    "Side": Side,
    "RESEARCH_NOTICE": RESEARCH_NOTICE,
    "DEMO_NOTICE": DEMO_NOTICE,
}
_templates.filters |= {"time": _local_time, "segment": lambda text: quote(text, safe="")}


def page(template: str, gateway: Services, status_code: int = 200, **values: Any) -> HTMLResponse:
    common = {
        "demo": is_demo(gateway.health.engine.cards),
        "engine_fault": gateway.health.fault,
        "template": template,
    }
    return HTMLResponse(_templates.get_template(f"{template}.html").render(common | values), status_code)


@router.get("/")
def worklist(gateway: Injected, actor: Actor, search: Annotated[Search, Query()]) -> HTMLResponse:
    def link(**changes: object) -> str:
        return "/?" + urlencode(search.model_dump(exclude_defaults=True) | changes)

    found = gateway.records.search(search.model_copy(update={"limit": search.limit + 1}), actor)
    studies, more = found[: search.limit], len(found) > search.limit
    demo = any(study.demo for study in studies) or is_demo(gateway.health.engine.cards)
    return page(
        "worklist",
        gateway,
        studies=studies,
        more=more,
        search=search,
        link=link,
        states=get_args(State),
        demo=demo,
    )


@router.get("/studies/{study_uid:path}")
def study(gateway: Injected, actor: Actor, study_uid: str) -> HTMLResponse:
    detail, maps = gateway.records.study(study_uid, actor), gateway.records.heat_maps(study_uid)
    return page(
        "study",
        gateway,
        study=detail,
        maps=maps,
        hanging=HANGING,
        has_index=bool(gateway.settings.similar_index),
        demo=detail.demo,
    )


@router.get("/pictures/{layer}")
def picture(gateway: Injected, actor: Actor, layer: str, study_uid: str, file: str) -> Response:
    if layer not in ("image", "heat"):
        raise HTTPException(404)
    grey, heat = gateway.records.picture(study_uid, file, actor)
    pixels = grey if layer == "image" else cv2.cvtColor(colours(heat), cv2.COLOR_RGBA2BGRA)
    return Response(cv2.imencode(".png", pixels)[1].tobytes(), media_type="image/png")


@router.get("/status")
def status(gateway: Injected) -> HTMLResponse:
    return page("status", gateway, status=gateway.status(), settings=gateway.settings)


@router.get("/docs")
def api_reference(gateway: Injected, request: Request) -> HTMLResponse:
    return page("docs", gateway, api=request.app.openapi())
