"""Results already made, each under a digest of its files and models, so that none is made twice."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from fourview import __version__
from fourview.engines import Cards
from fourview.errors import FourviewError
from fourview.result import Result
from fourview.studies import Study

FORMAT = 1
_PRAGMAS = ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=NORMAL")


class Journal:
    """A kill loses nothing that it was given. A power cut may lose the last few, which are scored again."""

    def __init__(self, path: Path, cards: Cards) -> None:
        self.recalled = 0
        self._path = path
        self._models = [__version__, *(cards[name].model_dump_json() for name in sorted(cards))]
        path.touch()
        self._database = sqlite3.connect(path, timeout=0, isolation_level=None)
        try:
            for pragma in _PRAGMAS:
                self._execute(f"PRAGMA {pragma}")
            if self._execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise FourviewError(f"{path} is from a later fourview")
            self._execute(f"PRAGMA user_version={FORMAT}")
            self._execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, result TEXT NOT NULL)")
        except FourviewError:
            self.close()
            raise

    def promise(self, study: Study, start: Callable[[Study], Future[Result]]) -> Callable[[], Result]:
        """Starts scoring the study if it must be. What is returned waits for the result."""
        key = hashlib.sha256(repr((self._models, study, [*map(_state, study.paths)])).encode()).digest()
        if row := self._execute("SELECT result FROM results WHERE key = ?", key).fetchone():
            self.recalled += 1
            return partial(Result.model_validate_json, row[0])
        return partial(self._keep, key, start(study))

    def close(self) -> None:
        self._database.close()

    def _keep(self, key: bytes, future: Future[Result]) -> Result:
        """Not a result whose fault may pass, such as a file that could not be read."""
        result = future.result()
        if result.status != "not_scored" and not {i.cause for i in result.skipped} & {"unreadable", "limit"}:
            self._execute("REPLACE INTO results VALUES (?, ?)", key, result.model_dump_json())
        return result

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.Error as error:
            busy = error.sqlite_errorname == "SQLITE_BUSY"
            raise FourviewError(f"{self._path}: {'another job is using it' if busy else error}") from None


def _state(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None
