from contextlib import ExitStack

import pytest

from tests.support.stepped import FakeClock, stepped_gateway


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def start(tmp_path, engine, loader, clock, archive):
    """Starts a gateway on the fake clock, which reports to `archive`. A second call restarts it."""
    with ExitStack() as stack:

        def start(engine=engine, loader=loader, **settings):
            stack.close()
            settings = {"destinations": [archive.address]} | settings
            return stack.enter_context(stepped_gateway(tmp_path / "state", engine, loader, clock, **settings))

        yield start


@pytest.fixture
def gateway(start):
    return start()
