"""Threads that repeat a step until told to stop, whatever goes wrong."""

import logging
import threading
from collections.abc import Callable

from fourview_gateway.logs import safe_text

log = logging.getLogger(__name__)


def back_off(failures: int, longest: float) -> float:
    """Half a second after the first failure, doubling up to `longest`."""
    return min(0.25 * 2.0 ** min(failures, 30), longest)


class Workers:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, name: str, step: Callable[[], object]) -> None:
        self._threads.append(threading.Thread(target=self._repeat, args=(name, step), name=name, daemon=True))
        self._threads[-1].start()

    def join(self, seconds: float) -> None:
        """Work that takes longer is dropped, and done again at the next start."""
        for thread in self._threads:
            thread.join(seconds / len(self._threads))

    def _repeat(self, name: str, step: Callable[[], object]) -> None:
        failures = 0
        while not self.stopping.is_set():
            try:
                step()
                failures = 0
            except Exception as error:  # noqa: BLE001  (such as a full disk; the work stays in the database)
                failures += 1
                if not self.stopping.is_set():
                    log.error("%s will try again: %s", name, safe_text(error))
                self.stopping.wait(back_off(failures, longest=5))
