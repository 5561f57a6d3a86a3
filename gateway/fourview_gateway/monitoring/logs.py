"""Logging that holds no patient data. Studies are named by their number in the database."""

import json
import logging
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

from fourview.errors import FourviewError

_MOST_REPEATS, _REPEAT_SECONDS = 20, 60


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = _encodable(record.getMessage, f"a message from {record.filename}:{record.lineno}").strip()
        if record.exc_info and record.exc_info[1]:
            message += f": {safe_text(record.exc_info[1])}"
        if left_out := getattr(record, "left_out", 0):
            message += f" ({left_out} lines like this were left out)"
        if self._as_json:
            return json.dumps(
                {"time": moment, "level": record.levelname, "logger": record.name, "message": message}
            )
        return f"{moment} {record.levelname} {message.encode('unicode_escape').decode()}"


@dataclass
class _Repeats:
    since: float
    count: int = 0


class _RepeatLimit(logging.Filter):
    """Lets each line of code warn 20 times a minute. The next warning to pass says how many did not."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._repeats: dict[tuple[str, int], _Repeats] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        with self._lock:
            now = monotonic()
            repeats = self._repeats.setdefault((record.pathname, record.lineno), _Repeats(now))
            if now - repeats.since >= _REPEAT_SECONDS:
                record.left_out = max(repeats.count - _MOST_REPEATS, 0)
                repeats.since, repeats.count = now, 0
            repeats.count += 1
            return repeats.count <= _MOST_REPEATS


def configure_logging(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    handler.addFilter(_RepeatLimit())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("fourview", "fourview_gateway"):
        logging.getLogger(name).setLevel(logging.INFO)
    for name in ("pydicom", "pynetdicom", "highdicom", "python_multipart"):  # they quote what they are sent
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def safe_text(error: BaseException) -> str:
    """Return text about an error that can be logged and stored. This never fails."""
    return _encodable(lambda: _describe(error), type(error).__name__)


def error_comment(error: BaseException) -> str:
    """Return a value for DICOM's Error Comment: up to 64 printable ASCII characters, with no backslash."""
    return "".join(c if " " <= c <= "~" and c != "\\" else "?" for c in safe_text(error)[:64])


def _encodable(make_text: Callable[[], str], otherwise: str) -> str:
    """Return the text with "?" for each lone surrogate, or `otherwise` if it cannot be made."""
    try:
        return make_text().encode(errors="replace").decode()
    except Exception:  # noqa: BLE001  (an object's __str__ may raise anything)
        return otherwise


def _describe(error: BaseException) -> str:
    """Return an error's message. An unforeseen one's may quote a header, so give its type and place."""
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
