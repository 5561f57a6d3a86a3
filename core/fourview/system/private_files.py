"""Write files that hold patient data, so that their owner alone can read them."""

import os
from pathlib import Path
from typing import TextIO

OWNER_ONLY = 0o600


def create_private(path: Path, buffering: int = -1) -> TextIO:
    """Return a new UTF-8 file to write to. An earlier one is removed, since it would keep its own mode."""
    path.unlink(missing_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, OWNER_ONLY)
    return os.fdopen(descriptor, "w", buffering, encoding="utf-8", newline="")
