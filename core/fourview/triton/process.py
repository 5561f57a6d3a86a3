"""One run of `tritonserver`, which never outlives this process."""

import contextlib
import logging
import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from fourview.errors import CanaryError, EngineError, FourviewError
from fourview.triton import guard
from fourview.triton.client import TritonEngine
from fourview.triton.installation import find_triton

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
_START_SECONDS = 600
_NO_GPU = re.compile(
    r"CudaDriverHelper|CUDA driver version|pinned system memory|CudaGetDeviceCount", re.IGNORECASE
)


@dataclass(frozen=True)
class Ports:
    http: int = 8000
    grpc: int = 8001
    metrics: int = 8002


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


class TritonProcess:
    """Returns once every model has passed its canary. It follows changes in `repository`."""

    def __init__(self, repository: Path, ports: Ports, host: str = LOOPBACK) -> None:
        installation = find_triton()
        if installation.from_wheel and host != LOOPBACK:
            raise FourviewError(f"the wheel's Triton is an old release, and stays on {LOOPBACK}; see deploy/")
        _require_free(host, ports)
        self._scratch = Path(tempfile.mkdtemp(prefix="fourview-triton-"))
        command: list[str | Path] = [
            installation.root / "bin/tritonserver",
            f"--model-repository={repository}",
            f"--backend-directory={installation.backend_directory(self._scratch)}",
            f"--backend-config=python,shm-region-prefix-name={self._scratch.name}",
            "--model-control-mode=poll",  # explicit mode would let any client load code
            "--repository-poll-secs=1",
            "--disable-auto-complete-config",
            f"--allow-gpu-metrics={str(not installation.from_wheel).lower()}",
            "--log-info=false",
            *(f"--{name}-address={host}" for name in vars(ports)),
            *(f"--{name}-port={port}" for name, port in vars(ports).items()),
            # Clients then look the name up again, and find new replicas.
            *["--grpc-max-connection-age=60000"] * (host != LOOPBACK),
        ]
        environment = installation.environment() | {"TMPDIR": str(self._scratch)}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._process = guard.start(self._scratch, command, env=environment, **output)
        self._relay = threading.Thread(
            target=_relay, args=[self._process.stdout], name="triton-log", daemon=True
        )
        self._relay.start()
        self.engine = TritonEngine([f"{LOOPBACK if host == '0.0.0.0' else host}:{ports.grpc}"])
        try:
            self._wait_until_ready()
        except BaseException:
            self.kill()
            raise

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def fault(self) -> str | None:
        """By a real inference: with its stub dead, Triton still says that it is ready."""
        try:
            self.engine.check()
        except EngineError as error:
            return str(error)
        return None

    def kill(self) -> None:
        if self._process.stdin and not self._process.stdin.closed:
            self._process.stdin.close()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._relay.join(1)
            self.engine.close()
            guard.clean_up(self._scratch)

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                return self.engine.check()
            except CanaryError:
                raise
            except EngineError:
                pass
            if not self.running or time.monotonic() > deadline:
                raise FourviewError("Triton did not start; its messages are above")
            time.sleep(0.1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def _require_free(host: str, ports: Ports) -> None:
    """A Triton whose parent has just died needs a moment to let go of its ports."""
    deadline = time.monotonic() + 2
    for name, port in vars(ports).items():
        while True:
            try:
                socket.create_server((host, port)).close()
                break
            except OSError as error:
                if time.monotonic() > deadline:
                    raise FourviewError(f"triton_{name}_port {port}: {error.strerror}") from None
                time.sleep(0.05)


def _relay(output: IO[bytes]) -> None:
    with output:
        for line in output:
            if (text := line.decode(errors="replace").strip()) and not _NO_GPU.search(text):
                log.warning("Triton: %s", text)
