"""A small process that ends a command and removes a scratch folder, however fourview itself ends.

It waits for its standard input to close, which happens even when its parent is killed.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def start_cleanup_process(
    scratch: Path, command: Sequence[str | Path] = (), **options: Any
) -> subprocess.Popen[bytes]:
    """Start the process, in a process group of its own. It runs `command`, if one is given."""
    arguments = [sys.executable, "-P", "-m", __name__, scratch, *command]
    return subprocess.Popen(arguments, stdin=subprocess.PIPE, start_new_session=True, **options)


def remove_scratch(scratch: Path) -> None:
    """Remove the folder, and the shared memory named after it, which Triton leaves behind when killed."""
    for region in Path("/dev/shm").glob(f"{scratch.name}*"):
        region.unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)


def _kill_when_orphaned(child: subprocess.Popen[bytes]) -> None:
    os.read(0, 1)
    child.kill()


def _run(scratch: Path, command: list[str]) -> None:
    if command:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        # Triton keeps no state, and an open HTTP connection would stall a gentler stop.
        threading.Thread(target=_kill_when_orphaned, args=[child], daemon=True).start()
        child.wait()
    else:
        os.read(0, 1)
    remove_scratch(scratch)
    os.killpg(0, signal.SIGKILL)  # the backend's stubs, and this process


if __name__ == "__main__":
    _run(Path(sys.argv[1]), sys.argv[2:])
