"""Start the engine and the gateway together."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

import cv2

from fourview.errors import FourviewError
from fourview.models.engine import Engine
from fourview.models.lineup import read_lineup
from fourview.open_engine import open_engine
from fourview.triton.process import Ports
from fourview.triton.supervisor import Triton
from fourview_gateway.gateway import run_gateway
from fourview_gateway.models.engine_health import require_deliverable
from fourview_gateway.settings import Settings
from fourview_gateway.state.database import Database


@contextmanager
def running_engine(settings: Settings) -> Iterator[tuple[Engine, Callable[[], None]]]:
    """Yield the engine, and what to call when it fails."""
    with ExitStack() as stack:
        name, on_failure = settings.engine, lambda: None
        if name == "triton":
            if settings.repository is None:
                raise FourviewError("give --repository DIR, or --engine grpc://host:port")
            ports = Ports(settings.triton_http_port, settings.triton_grpc_port, settings.triton_metrics_port)
            triton = stack.enter_context(Triton(settings.repository, ports))
            name, on_failure = f"grpc://{triton.address}", triton.suspect
        yield stack.enter_context(closing(open_engine(name, settings.repository, serving=True))), on_failure


@contextmanager
def running_service(settings: Settings) -> Iterator[None]:
    cv2.setNumThreads(1)  # images are preprocessed side by side instead
    if settings.repository and not settings.engine.startswith("grpc://"):
        require_deliverable(read_lineup(settings.repository).live, settings)
    with (
        closing(Database(settings.state)) as database,
        running_engine(settings) as (engine, on_failure),
        run_gateway(settings, database, engine, time.time, on_failure),
    ):
        yield


def stop_signal() -> threading.Event:
    """Return an event that SIGTERM or Ctrl-C sets."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
