"""Put the HTTP application together."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import OperationalError

from fourview import __version__
from fourview.errors import FourviewError
from fourview.result import RESEARCH_NOTICE
from fourview_gateway.monitoring.logs import safe_text
from fourview_gateway.studies.rows import UnknownStudyError
from fourview_gateway.web import api, console, outcomes, stow
from fourview_gateway.web.access import AccessRules
from fourview_gateway.web.server import run_server
from fourview_gateway.web.services import Services

_STATUSES = {UnknownStudyError: 404, FourviewError: 409, OperationalError: 503}


def make_app(services: Services, more: Sequence[APIRouter]) -> FastAPI:
    app = FastAPI(
        title="fourview", version=__version__, description=RESEARCH_NOTICE, docs_url=None, redoc_url=None
    )
    app.state.services = services
    app.add_middleware(AccessRules, settings=services.settings)
    for router in (api.router, stow.router, outcomes.router, console.router, *more):
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    for kind in _STATUSES:
        app.add_exception_handler(kind, _explain)
    return app


def serve_http(services: Services, more: Sequence[APIRouter] = ()) -> AbstractContextManager[None]:
    """Return a context inside which the application is served."""
    return run_server(make_app(services, more), services.settings)


def _explain(request: Request, error: Exception) -> Response:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    if "text/html" in request.headers.get("accept", ""):
        return console.page("error", request.app.state.services, status, detail=safe_text(error))
    return JSONResponse({"detail": safe_text(error)}, status)
