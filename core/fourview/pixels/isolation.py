"""Run native decoders in a child process, where a crash or a hang cannot harm the caller."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar, cast

import cv2

from fourview.dicom.limits import DECODE_SECONDS
from fourview.errors import UnusableImageError
from fourview.system.workload import HUGE_PAGES

T = TypeVar("T")

_MEMORY_BYTES = 4 * 2**30
_TUNING = HUGE_PAGES | {"OPJ_NUM_THREADS": "2"}  # no core waits for a study's last JPEG 2000 image


class Child:
    """One child process, started on demand and replaced when it fails. For one thread at a time."""

    def __init__(self, seconds: float = DECODE_SECONDS) -> None:
        self._seconds = seconds
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def start(self) -> Connection:
        if not self._running:
            ours, theirs = Pipe()
            with theirs:
                command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
                process = subprocess.Popen(
                    command, pass_fds=[theirs.fileno()], stdout=subprocess.DEVNULL, env=_TUNING | os.environ
                )
            self._running = process, ours
        return self._running[1]

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Return what the function returns in the child. A time-out or a death is a temporary fault."""
        for _ in range(2):  # the first death may not be this image's doing
            try:
                connection = self.start()
                connection.send((function, arguments))
                if not connection.poll(self._seconds):
                    self.stop()
                    raise UnusableImageError("temporary", f"over the limit of {self._seconds:g} s to decode")
                outcome = connection.recv()
            except (EOFError, ConnectionError):
                self.stop()
                continue
            if isinstance(outcome, Exception):
                raise outcome
            return cast(T, outcome)
        raise UnusableImageError("temporary", "the decoder crashed, or was killed")

    def stop(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            process.kill()
            process.wait()
            connection.close()


def _serve(connection: Connection) -> None:
    """Answer calls until the parent closes the pipe, or dies."""
    import fourview.pixels.preprocess  # noqa: F401  (ready before the first image)

    for number in (signal.SIGINT, signal.SIGTERM):  # meant for the parent, which ends its children
        signal.signal(number, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold patient data
    with contextlib.suppress(ValueError):  # a lower limit is already in force
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    warnings.simplefilter("ignore")
    cv2.setNumThreads(1)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            function, arguments = connection.recv()
            signal.alarm(int(2 * DECODE_SECONDS))  # ends a hang that has outlived the parent
            try:
                outcome: Any = function(*arguments)
            except Exception as error:  # noqa: BLE001  (raised again in the parent)
                outcome = error
            signal.alarm(0)
            connection.send(outcome)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
