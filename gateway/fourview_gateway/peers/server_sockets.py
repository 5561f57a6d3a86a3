"""Accept connections on the DICOM and HTTP ports, so that idle ones cannot crowd out the others."""

import contextlib
import logging
import resource
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fourview.errors import FourviewError

log = logging.getLogger(__name__)

_REQUEST_SECONDS = 10  # for a peer to send its whole request
_MOST_WAITING = 256
_SAFE_SECONDS = 0.25  # a connection that has waited less than this is never closed to make room
_TICK_SECONDS = 0.05
_BACKLOG = 2048
_WANTED_HANDLES = 10240


def raise_handle_limit() -> None:
    """Allow more file handles than the usual 1,024, which exists only for programs that use select()."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_HANDLES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_HANDLES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Connection(socket.socket):
    """While it waits for its peer, a connection may be closed by its port."""

    port: "ListeningPort | None" = None
    peer_address = ""

    def start_waiting(self, seconds: float) -> None:
        if self.port:
            self.port.start_waiting(self, seconds)

    def stop_waiting(self) -> None:
        if self.port:
            self.port.stop_waiting(self)

    @contextlib.contextmanager
    def waiting(self, seconds: float) -> Iterator[None]:
        self.start_waiting(seconds)
        try:
            yield
        finally:
            self.stop_waiting()

    def close(self) -> None:
        self.stop_waiting()
        self.port = None
        super().close()


class _Wait(NamedTuple):
    since: float
    deadline: float


class ListeningPort:
    """Closes connections that wait too long for their peer, and the longest waiting when too many do."""

    def __init__(
        self, setting: str, host: str, number: int, network_seconds: float, dual_stack: bool = False
    ) -> None:
        """Open the port. With `dual_stack`, the host "::" takes IPv4 callers too."""
        self._setting = setting
        self.request_seconds = min(_REQUEST_SECONDS, network_seconds)
        self._most_waiting = min(_MOST_WAITING, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)
        self._waiting: dict[Connection, _Wait] = {}  # the longest waiting first
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._checked_at = 0.0
        try:
            families = {found[0] for found in socket.getaddrinfo(host or None, number)}
            family = socket.AF_INET if socket.AF_INET in families else socket.AF_INET6
            self._socket = socket.create_server(
                (host, number),
                family=family,
                backlog=_BACKLOG,
                dualstack_ipv6=dual_stack and family == socket.AF_INET6 and socket.has_dualstack_ipv6(),
            )
        except OSError as error:
            raise FourviewError(f"{setting} {number} on {host}: {error.strerror}") from None
        self._socket.settimeout(_TICK_SECONDS)

    def start(self, serve: Callable[[Connection], object]) -> None:
        """Hand each new connection to `serve`, which must return at once, and see that it gets closed."""
        self._thread = threading.Thread(target=self._run, args=[serve], name=self._setting, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop accepting. Open connections are left to those who serve them."""
        self._closing.set()
        if self._thread:
            self._thread.join()
        self._socket.close()

    def start_waiting(self, connection: Connection, seconds: float) -> None:
        with self._lock:
            self._waiting.pop(connection, None)
            self._waiting[connection] = _Wait(now := time.monotonic(), now + seconds)

    def stop_waiting(self, connection: Connection) -> None:
        with self._lock:
            self._waiting.pop(connection, None)

    def _run(self, serve: Callable[[Connection], object]) -> None:
        while not self._closing.is_set():
            self._hang_up_on_overdue()
            try:
                self._accept(serve)
            except TimeoutError:
                pass
            except (OSError, RuntimeError) as error:  # no handle or thread is left; callers stay queued
                log.warning("%s cannot take a connection for now: %s", self._setting, error)
                self._closing.wait(_TICK_SECONDS)

    def _accept(self, serve: Callable[[Connection], object]) -> None:
        accepted, address = self._socket.accept()
        connection = Connection(fileno=accepted.detach())
        connection.port, connection.peer_address = self, address[0]
        while not self._make_room():
            time.sleep(_TICK_SECONDS)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.start_waiting(self.request_seconds)
            serve(connection)
        except BaseException:
            connection.close()
            raise

    def _make_room(self) -> bool:
        """Return whether one more connection may wait, after closing the longest waiting if need be."""
        with self._lock:
            while len(self._waiting) >= self._most_waiting:
                connection, wait = next(iter(self._waiting.items()))
                if time.monotonic() - wait.since < _SAFE_SECONDS:
                    return False
                log.warning(
                    "%s has too many idle connections; closed one from %s",
                    self._setting,
                    connection.peer_address,
                )
                self._hang_up(connection)
        return True

    def _hang_up_on_overdue(self) -> None:
        if (now := time.monotonic()) - self._checked_at < _TICK_SECONDS:
            return
        self._checked_at = now
        with self._lock:
            for connection in [c for c, wait in self._waiting.items() if wait.deadline < now]:
                self._hang_up(connection)

    def _hang_up(self, connection: Connection) -> None:
        """End the connection. Whoever serves it then reads its end, and closes it."""
        del self._waiting[connection]
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
