"""Run a command until our standard input closes, which it does however the parent ends. Then clean up."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def start(scratch: Path, command: Sequence[str | Path] = (), **options: Any) -> subprocess.Popen[bytes]:
    """Without a command, the guard only removes `scratch` in the end."""
    arguments = [sys.executable, "-P", "-m", __name__, scratch, *command]
    return subprocess.Popen(arguments, stdin=subprocess.PIPE, start_new_session=True, **options)


def clean_up(scratch: Path) -> None:
    """Triton names its shared memory after the scratch folder, and leaves it behind when killed."""
    for region in Path("/dev/shm").glob(f"{scratch.name}*"):
        region.unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)


def _kill_when_orphaned(child: subprocess.Popen[bytes]) -> None:
    os.read(0, 1)
    child.kill()


def _guard(scratch: Path, command: list[str]) -> None:
    if command:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        # Triton keeps no state, and an open HTTP connection would stall a gentler stop.
        threading.Thread(target=_kill_when_orphaned, args=[child], daemon=True).start()
        child.wait()
    else:
        os.read(0, 1)
    clean_up(scratch)
    os.killpg(0, signal.SIGKILL)  # the backend's stubs, and this process


if __name__ == "__main__":
    _guard(Path(sys.argv[1]), sys.argv[2:])
