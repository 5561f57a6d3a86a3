"""A Triton server that is restarted when it fails, and never outlives this process."""

import contextlib
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fourview.engines.triton import TritonEngine
from fourview.errors import EngineError, FourviewError
from fourview.repository import newest_versions
from fourview_server import guard, installation

log = logging.getLogger(__name__)

HOST = "127.0.0.1"  # this Triton release is old and has no authentication
_START_SECONDS = 300
_PROBE_SECONDS = 30
_LONGEST_PAUSE = 30


@dataclass(frozen=True)
class Ports:
    http: int = 8000
    grpc: int = 8001
    metrics: int = 8002


class Triton:
    def __init__(self, repository: Path, ports: Ports) -> None:
        newest_versions(repository)
        self.address = f"{HOST}:{ports.grpc}"
        self._repository, self._ports = repository.resolve(), ports
        self._stopping, self._suspected = threading.Event(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="triton", daemon=True)

    def __enter__(self) -> Self:
        self._probe = TritonEngine(self.address)
        self._start()
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._probe.close()
        self._watcher.join()
        self._kill()

    def suspect(self) -> None:
        """Have Triton probed now, and restarted if it fails."""
        self._suspected.set()

    def _watch(self) -> None:
        probed, pause = time.monotonic(), 0.0
        while not self._stopping.wait(0.1 + pause):
            running = self._process.poll() is None
            if running and not self._suspected.is_set() and time.monotonic() - probed < _PROBE_SECONDS:
                continue
            self._suspected.clear()
            probed = time.monotonic()
            if (running and self._answers()) or self._stopping.is_set():
                continue
            log.warning("Triton %s; starting it again", "fails its probe" if running else "has stopped")
            self._kill()
            try:
                self._start()
                pause = 0
            except (FourviewError, OSError) as error:
                log.error("%s", error)
                pause = min(2 * pause + 0.5, _LONGEST_PAUSE)

    def _answers(self) -> bool:
        """By a real inference: with its stub dead, Triton still says that it is ready."""
        try:
            self._probe.check()
        except EngineError:
            return False
        return True

    def _start(self) -> None:
        self._require_free_ports()
        binary = installation.find_triton() / "bin" / "tritonserver"
        self._scratch = Path(tempfile.mkdtemp(prefix="fourview-triton-"))
        installation.lay_out_backends(self._scratch / "backends")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", guard.__name__, self._scratch, binary, *self._arguments()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=installation.environment(),
            start_new_session=True,
        )
        threading.Thread(target=_relay, args=[self._process], name="triton-log", daemon=True).start()
        deadline = time.monotonic() + _START_SECONDS
        try:
            while not self._answers():
                if (
                    self._process.poll() is not None
                    or time.monotonic() > deadline
                    or self._stopping.wait(0.1)
                ):
                    raise FourviewError(f"Triton did not start on {self._repository}; its messages are above")
        except BaseException:
            self._kill()
            raise

    def _arguments(self) -> list[str]:
        return [
            f"--model-repository={self._repository}",
            f"--backend-directory={self._scratch / 'backends'}",
            f"--backend-config=python,shm-region-prefix-name={self._scratch.name}",
            "--disable-auto-complete-config",
            "--allow-gpu-metrics=false",
            "--log-info=false",
            *(f"--{name}-address={HOST}" for name in vars(self._ports)),
            *(f"--{name}-port={port}" for name, port in vars(self._ports).items()),
        ]

    def _require_free_ports(self) -> None:
        """A Triton whose parent has just died needs a moment to let go of them."""
        deadline = time.monotonic() + 2
        for name, port in vars(self._ports).items():
            while True:
                try:
                    socket.create_server((HOST, port)).close()
                    break
                except OSError as error:
                    if time.monotonic() > deadline:
                        raise FourviewError(
                            f"triton_{name}_port {port}: {os.strerror(error.errno or 0)}"
                        ) from None
                    time.sleep(0.05)

    def _kill(self) -> None:
        if self._process.stdin and not self._process.stdin.closed:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.stdin.close()
            self._process.wait()
            guard.clean_up(self._scratch)


def _relay(process: subprocess.Popen[bytes]) -> None:
    """Pass Triton's messages to our log, bar its complaints that there is no GPU."""
    assert process.stdout is not None
    with process.stdout as lines:
        for line in lines:
            text = line.decode(errors="replace").strip()
            if text and not re.search("cuda|pinned", text, re.IGNORECASE):
                log.warning("Triton: %s", text)
