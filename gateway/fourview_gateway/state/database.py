"""Open a state folder: lock it, migrate it, and hand out transactions."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, create_engine, event
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from fourview.errors import FourviewError

DATABASE_FILE = "fourview.db"
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")


class Database:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock_file = _lock(folder)
        (folder / DATABASE_FILE).touch(0o600)  # SQLite gives its other files the same mode
        url = URL.create("sqlite", database=str(folder / DATABASE_FILE))
        self.engine = create_engine(url, hide_parameters=True, pool_size=8, max_overflow=-1)
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        self._writing = threading.Lock()
        try:
            self._migrate()
        except (CommandError, DatabaseError) as error:
            self.close()
            cause = (
                "is from a later fourview"
                if isinstance(error, CommandError)
                else f"does not open: {error.orig}"
            )
            raise FourviewError(f"the database in {folder} {cause}") from None

    def read(self) -> Session:
        """One consistent snapshot."""
        return Session(self.engine)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, on disk when the block ends."""
        with self._writing, Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def close(self) -> None:
        self.engine.dispose()
        os.close(self._lock_file)

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", f"{__package__}:migrations")
        with self.engine.begin() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # we begin transactions ourselves, so that DDL and reads are in them
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _lock(folder: Path) -> int:
    descriptor = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise FourviewError(f"another gateway is using the state folder {folder}") from None
    return descriptor
