"""A Triton that follows a repository's roles, and is restarted when it fails."""

import logging
import threading
import time
from functools import partial
from pathlib import Path
from typing import Self

from fourview.errors import EngineError
from fourview.models.card import Card
from fourview.system.cache import cache_folder
from fourview.system.retry import repeat
from fourview.triton.process import LOOPBACK, Ports, TritonProcess
from fourview.triton.served_repository import ServedRepository

log = logging.getLogger(__name__)

_PROBE_SECONDS = 60  # between probes, each of which costs an inference by every model
_SHADOW_PROBE_SECONDS = 30
_FILE_CHECK_SECONDS = 2
_LONGEST_PAUSE = 30


class Triton:
    """A context manager that keeps a Triton running, with its gRPC port at `address`.

    It runs even while no model works, and takes up any that is added later.
    """

    def __init__(self, repository: Path, ports: Ports, host: str = LOOPBACK) -> None:
        self.address = f"{LOOPBACK}:{ports.grpc}"
        self._repository, self._ports, self._host = repository.resolve(), ports, host
        self._stopping, self._suspected = threading.Event(), threading.Event()
        self._restarting = threading.Lock()
        self._suspected_shadows: list[Card] = []

    def __enter__(self) -> Self:
        self._models = ServedRepository(self._repository, cache_folder() / "plans", self._loaded)
        try:
            self._start_first()
        except BaseException:
            self._models.close()
            raise
        steps = (
            (self._keep_alive, 0.1),
            (self._models.update, 1),
            (self._probe_shadows, _SHADOW_PROBE_SECONDS),
        )
        for step, seconds in steps:
            arguments = (step, self._stopping, partial(log.error, "%s"), _LONGEST_PAUSE, seconds)
            threading.Thread(target=repeat, args=arguments, name="triton", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        with self._restarting:
            self._process.kill()
        self._models.close()

    def suspect(self) -> None:
        """Have Triton probed now, and restarted if it fails. This returns at once."""
        self._suspected.set()

    def _start_first(self) -> None:
        try:
            self._start()
        except EngineError:
            self._models.try_each()
            self._start()

    def _loaded(self) -> list[Card]:
        """Return the live versions that Triton has loaded."""
        try:
            return list(self._process.engine.offered().live.values())
        except EngineError:
            return []

    def _probe_shadows(self) -> None:
        """Unload a shadow that fails two probes in a row. At the first, it may still be loading."""
        earlier, self._suspected_shadows = self._suspected_shadows, []
        for card in self._models.shadows():
            try:
                self._process.engine.check_version(card)
            except EngineError as error:
                if card in earlier:
                    self._models.withdraw(card, error)
                else:
                    self._suspected_shadows.append(card)

    def _start(self) -> None:
        self._process = TritonProcess(self._models.folder, self._ports, self._host)
        self._probed_at = self._files_checked_at = time.monotonic()

    def _keep_alive(self) -> None:
        if fault := self._find_fault():
            with self._restarting:
                if not self._stopping.is_set():
                    log.warning("Triton %s; starting it again", fault)
                    self._process.kill()
                    self._models.prepare_restart()
                    self._start()

    def _find_fault(self) -> str | None:
        """Return why Triton must be started again, if it must."""
        now = time.monotonic()
        if not self._process.running:
            return "has stopped"
        if now > self._files_checked_at + _FILE_CHECK_SECONDS:
            self._files_checked_at = now
            if self._models.has_lost_files() or self._process.has_lost_files():
                return "has lost files in the temporary folder"
        if self._suspected.is_set() or now > self._probed_at + _PROBE_SECONDS:
            self._suspected.clear()
            self._probed_at = now
            # A probe that meets a change of version fails, so it takes two.
            if not (self._process.passes_probe() or self._process.passes_probe()):
                return "fails its probe"
        return None
