"""A Triton that follows a repository's active versions, and is restarted when it fails."""

import logging
import tempfile
import threading
import time
from functools import partial
from pathlib import Path
from typing import Self

from fourview.system.folders import cache_folder
from fourview.system.retry import repeat
from fourview.triton import guard
from fourview.triton.process import LOOPBACK, Ports, TritonProcess
from fourview.triton.staging import Stage

log = logging.getLogger(__name__)

_PROBE_SECONDS = 60
_LONGEST_PAUSE = 30


class Triton:
    def __init__(self, repository: Path, ports: Ports, host: str = LOOPBACK) -> None:
        self.address = f"{LOOPBACK}:{ports.grpc}"
        self._repository, self._ports, self._host = repository.resolve(), ports, host
        self._stopping, self._suspected = threading.Event(), threading.Event()
        self._restarting = threading.Lock()

    def __enter__(self) -> Self:
        self._scratch = Path(tempfile.mkdtemp(prefix="fourview-models-"))
        self._janitor = guard.start(self._scratch)
        try:
            self._stage = Stage(self._repository, self._scratch, cache_folder() / "plans")
            self._process = TritonProcess(self._stage.folder, self._ports, self._host)
        except BaseException:
            self._janitor.communicate()
            raise
        self._probed_at = time.monotonic()
        for step, seconds in ((self._keep_alive, 0.1), (self._stage.update, 1)):
            arguments = (step, self._stopping, partial(log.error, "%s"), _LONGEST_PAUSE, seconds)
            threading.Thread(target=repeat, args=arguments, name="triton", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        with self._restarting:
            self._process.kill()
        self._janitor.communicate()

    def suspect(self) -> None:
        """Have Triton probed now, and restarted if it fails."""
        self._suspected.set()

    def _keep_alive(self) -> None:
        if self._process.running:
            if not self._suspected.is_set() and time.monotonic() - self._probed_at < _PROBE_SECONDS:
                return
            self._suspected.clear()
            self._probed_at = time.monotonic()
            if not (
                self._process.fault() and self._process.fault()
            ):  # twice: a version may just have changed
                return
        with self._restarting:
            if not self._stopping.is_set():
                log.warning(
                    "Triton %s; starting it again",
                    "fails its probe" if self._process.running else "has stopped",
                )
                self._process.kill()
                self._process = TritonProcess(self._stage.folder, self._ports, self._host)
