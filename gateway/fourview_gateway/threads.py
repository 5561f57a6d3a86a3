"""The gateway's background threads."""

import logging
import threading
from collections.abc import Callable

from fourview.system.retry import repeat
from fourview_gateway.monitoring.logs import safe_text

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 5


class Threads:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, name: str, step: Callable[[], object], interval: float = 0) -> None:
        """Repeat the step in a thread of its own. What it fails to do stays in the database."""

        def on_error(error: Exception) -> None:
            log.error("%s will try again: %s", name, safe_text(error))

        arguments = (step, self.stopping, on_error, _LONGEST_PAUSE, interval)
        self._threads.append(threading.Thread(target=repeat, args=arguments, name=name, daemon=True))
        self._threads[-1].start()

    def join(self, seconds: float) -> None:
        """Wait for the threads. Work that takes longer is dropped, and done again at the next start."""
        for thread in self._threads:
            thread.join(seconds / len(self._threads))
