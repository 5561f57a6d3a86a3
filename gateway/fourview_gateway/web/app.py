"""The HTTP application, and the server that runs it in a thread."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import uvicorn
from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import OperationalError

from fourview import __version__
from fourview.errors import FourviewError
from fourview.result import RESEARCH_NOTICE
from fourview_gateway.monitoring.logs import safe_text
from fourview_gateway.peers import tls
from fourview_gateway.web import api, console, stow
from fourview_gateway.web.access import AccessRules
from fourview_gateway.web.records import UnknownStudyError
from fourview_gateway.web.services import Services

_STATUSES = {UnknownStudyError: 404, FourviewError: 409, OperationalError: 503}


def make_app(services: Services, more: Sequence[APIRouter]) -> FastAPI:
    app = FastAPI(
        title="fourview", version=__version__, description=RESEARCH_NOTICE, docs_url=None, redoc_url=None
    )
    app.state.services = services
    app.add_middleware(AccessRules, settings=services.settings)
    for router in (api.router, stow.router, console.router, *more):
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    for kind in _STATUSES:
        app.add_exception_handler(kind, _explain)
    return app


@contextmanager
def serve_http(services: Services, more: Sequence[APIRouter] = ()) -> Iterator[None]:
    settings = services.settings
    files = {}
    if settings.https:
        tls.server_context(settings)  # for its clear error
        files = {"ssl_certfile": settings.tls_certificate, "ssl_keyfile": settings.tls_key}
    config = uvicorn.Config(
        make_app(services, more),
        log_config=None,
        access_log=False,  # paths hold study UIDs, and queries hold names
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=5,
        **files,  # type: ignore[arg-type]
    )
    server = uvicorn.Server(config)
    family = socket.AF_INET6 if ":" in settings.http_host else socket.AF_INET
    try:
        listening = socket.create_server((settings.http_host, settings.http_port), family=family)
    except OSError as error:
        raise FourviewError(
            f"http_port {settings.http_port} on {settings.http_host}: {error.strerror}"
        ) from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    thread = threading.Thread(target=server.run, args=([listening],), name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
        listening.close()


def _explain(request: Request, error: Exception) -> Response:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    if "text/html" in request.headers.get("accept", ""):
        return console.page("error", request.app.state.services, status, detail=safe_text(error))
    return JSONResponse({"detail": safe_text(error)}, status)
