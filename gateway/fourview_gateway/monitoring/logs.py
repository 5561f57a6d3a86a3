"""Logging that holds no patient data. Studies are named by their number in the database."""

import json
import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path

from fourview.errors import FourviewError


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = record.getMessage().strip()
        if record.exc_info and record.exc_info[1]:
            message += f": {safe_text(record.exc_info[1])}"
        if self._as_json:
            return json.dumps(
                {"time": time, "level": record.levelname, "logger": record.name, "message": message}
            )
        return f"{time} {record.levelname} {message.encode('unicode_escape').decode()}"


def configure_logging(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("fourview", "fourview_gateway"):
        logging.getLogger(name).setLevel(logging.INFO)
    for name in ("pydicom", "pynetdicom", "highdicom", "python_multipart"):  # they quote what they are sent
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def safe_text(error: BaseException) -> str:
    """An unforeseen error's message may quote a header, so it is named by its type and place."""
    if isinstance(error, FourviewError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if code := getattr(getattr(error, "orig", None), "sqlite_errorname", None):
        return f"the database answers {code}"
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    return " at ".join(
        [type(error).__name__, *(f"{Path(f.filename).name}:{f.lineno}" for f in reversed(frames))]
    )
