"""Open a state folder's database, migrate it, and hand out transactions."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from fourview.errors import FourviewError
from fourview_gateway.state import sqlite


class Database:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock_handle = sqlite.lock_folder(folder)
        self.engine = sqlite.connect(folder)
        self._writing = threading.Lock()
        try:
            self._migrate(folder)
        except CommandError:
            self.close()
            raise FourviewError(f"the database in {folder} is from a later fourview") from None
        except DatabaseError as error:
            self.close()
            raise FourviewError(f"the database in {folder} does not open: {error.orig}") from None

    def read(self) -> Session:
        """Return a session that sees one consistent snapshot."""
        return Session(self.engine)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Run one transaction, which is on disk when the block ends."""
        with self._writing, Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def close(self) -> None:
        self.engine.dispose()
        os.close(self._lock_handle)

    def _migrate(self, folder: Path) -> None:
        config = Config()
        config.set_main_option("script_location", f"{__package__}:migrations")
        with self.engine.begin() as connection:
            config.attributes.update(connection=connection, folder=folder)
            command.upgrade(config, "head")
