from contextlib import ExitStack

import pytest

from tests.support import service
from tests.support.archives import Archive


@pytest.fixture
def archive():
    with Archive() as archive:
        yield archive


@pytest.fixture
def start(tmp_path, engine):
    """Starts a gateway in this process, with these settings."""
    with ExitStack() as stack:
        yield lambda engine=engine, **settings: stack.enter_context(
            service.gateway(tmp_path / "state", engine, **settings)
        )


@pytest.fixture
def gateway(start, archive):
    return start(destinations=[archive.address])
