"""One run of `tritonserver`, which never outlives this process."""

import contextlib
import logging
import os
import re
import signal
import socket
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import psutil

from fourview.errors import CanaryError, EngineError, FourviewError, NoModelError
from fourview.system.gpu import has_nvidia_driver
from fourview.triton import watchdog
from fourview.triton.cleanup import remove_scratch, start_cleanup_process
from fourview.triton.client import TritonEngine
from fourview.triton.installation import Installation, find_triton
from fourview.triton.scratch import ScratchFolder

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
_START_SECONDS = 600
_PROBE_DEADLINE = (
    300  # seconds; only for a Triton that works without end, since the watchdog finds the others
)
_NO_GPU = re.compile(
    r"CudaDriverHelper|CUDA driver version|pinned system memory|CudaGetDeviceCount", re.IGNORECASE
)


@dataclass(frozen=True)
class Ports:
    http: int = 8000
    grpc: int = 8001
    metrics: int = 8002


def free_ports(count: int) -> list[int]:
    """Return distinct loopback ports that nothing listens on now."""
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


class TritonProcess:
    """A Triton whose models have all passed their canaries. It follows changes in `repository`.

    If it hangs, it is killed, and so is no longer `running`.
    """

    def __init__(self, repository: Path, ports: Ports, host: str = LOOPBACK) -> None:
        installation = find_triton()
        if installation.from_wheel and host != LOOPBACK:
            raise FourviewError(f"the wheel's Triton is an old release, and stays on {LOOPBACK}; see deploy/")
        _require_free(host, ports)
        self._scratch = ScratchFolder("fourview-triton-")
        try:
            with self._scratch.changing() as folder:
                command = _command(installation, folder, repository, ports, host)
            environment = installation.environment() | {"TMPDIR": str(folder)}
            self._process = start_cleanup_process(
                folder, command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
        except BaseException:
            remove_scratch(self._scratch.path)
            raise
        address = f"{LOOPBACK if host == '0.0.0.0' else host}:{ports.grpc}"
        self.engine = TritonEngine([address], _PROBE_DEADLINE, _PROBE_DEADLINE)
        self._probe: object | None = None
        self._killed = threading.Event()
        self._threads = [
            threading.Thread(target=_log_output, args=[self._process.stdout], name="triton-log", daemon=True),
            threading.Thread(target=self._kill_if_hung, name="triton-watchdog", daemon=True),
        ]
        for thread in self._threads:
            thread.start()
        try:
            self._wait_until_ready()
        except BaseException:
            self.kill()
            raise

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def has_lost_files(self) -> bool:
        return bool(self._scratch.lost_files())

    def passes_probe(self) -> bool:
        """Return whether the live models pass their canaries. A Triton with a dead stub says "ready"."""
        self._probe = object()
        try:
            self.engine.check()
        except NoModelError:
            pass
        except EngineError:
            return False
        finally:
            self._probe = None
        return True

    def kill(self) -> None:
        if self._process.stdin and not self._process.stdin.closed:
            self._process.stdin.close()
            self._kill_processes()
            self._process.wait()
            for thread in self._threads:
                thread.join(1)
            self.engine.close()
            remove_scratch(self._scratch.path)

    def _kill_processes(self) -> None:
        self._killed.set()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _kill_if_hung(self) -> None:
        samples: list[watchdog.Sample] = []
        while not self._killed.wait(watchdog.SAMPLE_SECONDS):
            try:
                samples = [
                    *samples[1 - watchdog.SAMPLES :],
                    watchdog.take_sample(self._process.pid, self._probe),
                ]
            except (psutil.Error, OSError):  # it has just ended, or file handles are short
                continue
            if hang := watchdog.find_hang(samples):
                log.warning("Triton hangs: %s", hang)
                self._kill_processes()

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                return self.engine.check()
            except NoModelError:
                return None
            except CanaryError:
                raise
            except EngineError:
                pass
            if not self.running or time.monotonic() > deadline:
                raise EngineError("Triton did not start; its messages are above")
            time.sleep(0.1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def _command(
    installation: Installation, scratch: Path, repository: Path, ports: Ports, host: str
) -> list[str | Path]:
    """Return the command line of `tritonserver`, having put any backends that it needs into `scratch`."""
    command: list[str | Path] = [
        installation.root / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={installation.backend_directory(scratch)}",
        f"--backend-config=python,shm-region-prefix-name={scratch.name}",
        "--model-control-mode=poll",  # explicit mode would let any client load code
        "--repository-poll-secs=1",
        "--disable-auto-complete-config",
        f"--allow-gpu-metrics={str(not installation.from_wheel).lower()}",
        "--log-info=false",
        *(f"--{name}-address={host}" for name in vars(ports)),
        *(f"--{name}-port={port}" for name, port in vars(ports).items()),
    ]
    if host != LOOPBACK:  # clients then look the name up again each minute, and find new replicas
        command.append("--grpc-max-connection-age=60000")
    return command


def _require_free(host: str, ports: Ports) -> None:
    """Raise unless the ports are free, or become so: a Triton whose parent has just died needs a moment."""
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


def _log_output(output: IO[bytes]) -> None:
    """Log Triton's messages, except its complaints about CUDA on a machine that has no NVIDIA driver."""
    has_driver = has_nvidia_driver()
    with output:
        for line in output:
            if (text := line.decode(errors="replace").strip()) and (has_driver or not _NO_GPU.search(text)):
                log.warning("Triton: %s", text)
