"""All that the gateway uses of SQLite alone. The rest of its SQL suits any database."""

import fcntl
import os
import sqlite3
from pathlib import Path

from sqlalchemy import URL, Engine, Index, String, create_engine, event, text

from fourview.errors import FourviewError

DATABASE_FILE = "fourview.db"
CASELESS_TEXT = String().with_variant(String(collation="NOCASE"), "sqlite")
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")


def due_index(name: str, *lanes: str) -> Index:
    """Return an index of the rows that have work due, which are few."""
    return Index(name, *lanes, "due_at", sqlite_where=text("due_at IS NOT NULL"))


def connect(folder: Path) -> Engine:
    (folder / DATABASE_FILE).touch(0o600)  # SQLite gives its other files the same mode
    url = URL.create("sqlite", database=str(folder / DATABASE_FILE))
    engine = create_engine(url, hide_parameters=True, pool_size=8, max_overflow=-1)
    event.listen(engine, "connect", _configure)
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def lock_folder(folder: Path) -> int:
    """Keep other gateways out for as long as the returned file handle is open."""
    handle = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(handle)
        raise FourviewError(f"another gateway is using the state folder {folder}") from None
    return handle


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # we begin transactions ourselves, so that DDL and reads are in them
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
