"""Run an ASGI application on the HTTP port, in a thread."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from fourview_gateway.peers import tls
from fourview_gateway.peers.server_sockets import Connection, ListeningPort
from fourview_gateway.settings import Settings

_ANSWER_SECONDS = 1  # lets a route answer 408 before the port hangs up


@contextlib.contextmanager
def run_server(app: ASGIApp, settings: Settings) -> Iterator[None]:
    """Serve the application inside the block. The port takes connections, and uvicorn speaks HTTP on them."""
    port = ListeningPort("http_port", settings.http_host, settings.http_port, settings.network_seconds)
    with contextlib.closing(port), contextlib.closing(asyncio.new_event_loop()) as loop:
        config = uvicorn.Config(
            _TimedWaits(app, settings.network_seconds + _ANSWER_SECONDS),
            log_config=None,
            access_log=False,  # paths hold study UIDs, and queries hold names
            lifespan="off",
            http="h11",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=5,
            ssl_certfile=settings.tls_certificate if settings.https else None,
            ssl_keyfile=settings.tls_key if settings.https else None,
        )
        if settings.https:
            tls.server_context(settings)  # for its clear error
        config.load()
        server = uvicorn.Server(config)

        async def serve(connection: Connection) -> None:
            protocol = H11Protocol(config, server.server_state, {"connection": connection})
            with contextlib.suppress(OSError):  # a failed TLS handshake, after which asyncio closes it
                await loop.connect_accepted_socket(lambda: protocol, connection, ssl=config.ssl)

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(server.serve(sockets=[]))

        thread = threading.Thread(target=run, name="http", daemon=True)
        thread.start()
        try:
            port.start(lambda connection: asyncio.run_coroutine_threadsafe(serve(connection), loop))
            yield
        finally:
            port.close()
            server.should_exit = True
            thread.join()


class _TimedWaits:
    """Tells the port when a connection waits for its client: to ask, to send a body or to take an answer."""

    def __init__(self, app: ASGIApp, seconds: float) -> None:
        self._app, self._seconds = app, seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection: Connection = scope["state"]["connection"]

        async def timed_receive() -> Message:
            with connection.waiting(self._seconds):
                return await receive()

        async def timed_send(message: Message) -> None:
            with connection.waiting(self._seconds):
                await send(message)

        connection.stop_waiting()
        try:
            await self._app(scope, timed_receive, timed_send)
        finally:
            connection.start_waiting(self._seconds)
