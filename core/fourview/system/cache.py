"""Where fourview keeps what it can make again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Return fourview's folder in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fourview"
