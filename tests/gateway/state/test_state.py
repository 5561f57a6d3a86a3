import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from fourview.errors import FourviewError
from fourview_gateway.state.database import Database
from fourview_gateway.state.sqlite import DATABASE_FILE
from fourview_gateway.state.tables import Table
from tests.support import service
from tests.support.phantoms import exam


def test_the_migrations_make_the_tables_that_the_code_uses(tmp_path):
    with closing(Database(tmp_path)) as database, database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_a_second_gateway_is_refused(tmp_path):
    with closing(Database(tmp_path)), pytest.raises(FourviewError, match="another gateway"):
        Database(tmp_path)


def test_a_later_format_is_refused(tmp_path):
    Database(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / DATABASE_FILE)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(FourviewError, match="later fourview"):
        Database(tmp_path)


def test_state_is_for_its_owner_alone(gateway):
    gateway.wait(gateway.send(*exam().values()))
    state = gateway.settings.state
    assert [path for path in (state, *state.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_a_restart_keeps_what_was_acknowledged_and_sweeps_what_was_not(tmp_path, engine):
    images = list(exam().values())
    with service.gateway(tmp_path, engine, incomplete_seconds=300) as gateway:
        gateway.send(*images[:3])
    (tmp_path / "incoming" / gateway.files()[0].name).touch()  # as if killed just after the commit
    for folder in ("incoming", "images"):
        (tmp_path / folder / "half.dcm").touch()
    with service.gateway(tmp_path, engine, incomplete_seconds=300) as gateway:
        assert gateway.wait(gateway.send(images[3]))["status"] == "scored"
        assert len(gateway.files()) == 4
