"""Run Triton until our standard input closes, which it does however the parent ends.

Usage: python -m fourview_server.guard SCRATCH COMMAND...
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path


def clean_up(scratch: Path) -> None:
    """Triton names its shared memory after the scratch folder, and leaves it behind when killed."""
    for region in Path("/dev/shm").glob(f"{scratch.name}*"):
        region.unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)


def main(scratch: Path, command: list[str]) -> None:
    triton = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def kill_when_orphaned() -> None:
        os.read(0, 1)
        triton.kill()  # it keeps no state, and an open HTTP connection would stall a gentle stop

    threading.Thread(target=kill_when_orphaned, daemon=True).start()
    triton.wait()
    clean_up(scratch)
    os.killpg(0, signal.SIGKILL)  # the backend's stubs, and this process


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
