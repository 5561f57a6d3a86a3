"""Call a web server, with one deadline for the whole exchange."""

import socket
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

import httpx

from fourview.errors import FourviewError
from fourview_gateway.peers import tls
from fourview_gateway.peers.addresses import Destination
from fourview_gateway.peers.association import PeerDownError
from fourview_gateway.peers.network import NetworkSettings


class WebPeer:
    """Each request has a connection of its own, and `network_seconds` in all."""

    def __init__(self, destination: Destination, settings: NetworkSettings) -> None:
        self.name, self._seconds = destination.name, settings.network_seconds
        headers = {"Accept-Encoding": "identity"}
        if destination.token:
            headers["Authorization"] = f"Bearer {destination.token.get_secret_value()}"
        self._client = httpx.Client(
            headers=headers,
            timeout=httpx.Timeout(self._seconds, connect=settings.connect_seconds),
            limits=httpx.Limits(max_keepalive_connections=0),
            verify=tls.client_context(settings),
            trust_env=False,
        )

    def request(self, method: str, url: httpx.URL, most_bytes: int = 0, **options: Any) -> tuple[int, bytes]:
        """Return the answer's status and, if `most_bytes` allows a body, that of a success."""
        body = bytearray()
        with _Watchdog(self._seconds) as watchdog:
            try:
                with self._client.stream(
                    method, url, extensions={"trace": watchdog.trace}, **options
                ) as answer:
                    if most_bytes and answer.is_success:
                        for piece in answer.iter_bytes():
                            body += piece
                            if len(body) > most_bytes:
                                raise FourviewError(
                                    f"{self.name} answers with more than {most_bytes:,} bytes"
                                )
            except (httpx.HTTPError, OSError) as error:
                if not watchdog.connected:
                    raise PeerDownError(f"cannot reach {self.name}: {type(error).__name__}") from None
                if not watchdog.expired:
                    raise FourviewError(
                        f"{self.name} gives no whole answer: {type(error).__name__}"
                    ) from None
        if watchdog.expired:
            raise FourviewError(f"{self.name} gives no whole answer in {self._seconds:g} s")
        return answer.status_code, bytes(body)


class _Watchdog(ExitStack):
    """Ends a request's connection at the deadline, since httpx times only each single read and write."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._deadline = time.monotonic() + seconds
        self.connected = self.expired = False

    def trace(self, step: str, details: dict[str, Any]) -> None:
        """Follow the request's steps, as httpx's trace extension reports them."""
        if step == "connection.connect_tcp.complete":
            connection = self.enter_context(details["return_value"].get_extra_info("socket").dup())
            timer = threading.Timer(self._deadline - time.monotonic(), self._hang_up, [connection])
            timer.daemon = True
            timer.start()
            self.callback(timer.join)
            self.callback(timer.cancel)
        elif step == "http11.send_request_headers.started":
            self.connected = True

    def _hang_up(self, connection: socket.socket) -> None:
        self.expired = True
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
