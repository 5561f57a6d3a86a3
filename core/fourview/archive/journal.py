"""Results already made, each under a digest of its files and models, so that none is made twice."""

import contextlib
import hashlib
import sqlite3
from functools import partial
from pathlib import Path

from fourview import __version__
from fourview.archive.scorer import PendingResult, StartScoring
from fourview.data.studies import StudyFiles
from fourview.errors import Cause, FourviewError, database_errors
from fourview.models.engine import Cards
from fourview.result import Result
from fourview.system.private_files import OWNER_ONLY

FORMAT = 1
_PRAGMAS = ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=NORMAL")
_CAUSES_THAT_MAY_PASS: set[Cause] = {"unreadable", "limit", "temporary"}


def is_final(result: Result) -> bool:
    """Return whether the journal remembers this result. Any other study is scored again by the next run.

    A study without a score is never final, since the model, a worker or a node may have failed it.
    """
    causes = {image.cause for image in result.skipped}
    return result.status != "not_scored" and causes.isdisjoint(_CAUSES_THAT_MAY_PASS)


class Journal:
    """A SQLite file of results. It survives a kill; a power cut may lose the last few."""

    def __init__(self, path: Path, cards: Cards) -> None:
        self.recalled = 0
        self._path = path
        self._models = [__version__, *(cards[name].to_json() for name in sorted(cards))]
        with database_errors(path):
            self._database = sqlite3.connect(path, timeout=0, isolation_level=None)
        with contextlib.suppress(PermissionError):  # some file systems have no modes
            path.chmod(OWNER_ONLY)  # SQLite gives its write-ahead log the same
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

    def recall_or_start(self, study: StudyFiles, start: StartScoring) -> PendingResult:
        """Return the study's remembered result, or else start scoring it."""
        files = sorted(map(repr, zip(study.files, map(_size_and_times, study.paths_on_disk), strict=True)))
        key = hashlib.sha256(repr((self._models, study.uid, files)).encode()).digest()
        if row := self._execute("SELECT result FROM results WHERE key = ?", key).fetchone():
            self.recalled += 1
            return partial(Result.model_validate_json, row[0])
        return partial(self._wait_and_remember, key, start(study))

    def close(self) -> None:
        self._database.close()

    def _wait_and_remember(self, key: bytes, pending: PendingResult) -> Result:
        result = pending()
        if is_final(result):
            self._execute("REPLACE INTO results VALUES (?, ?)", key, result.model_dump_json())
        return result

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        with database_errors(self._path):
            return self._database.execute(statement, values)


def _size_and_times(path: Path) -> tuple[int, int, int] | None:
    """Return the file's size and times. No program can set back the last of them, the time of any change."""
    with contextlib.suppress(OSError, ValueError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
