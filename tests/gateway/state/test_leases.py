from contextlib import closing

import pytest

from fourview_gateway.state.database import Database
from fourview_gateway.state.leases import LEASE_SECONDS, WorkQueue
from fourview_gateway.state.tables import Study
from tests.support.stepped import FakeClock


@pytest.fixture
def clock():
    return FakeClock(10)


@pytest.fixture
def queues(tmp_path, clock):
    """Two queues that share nothing but the database."""
    with closing(Database(tmp_path)) as database:
        with database.write() as session:
            for number, (backfill, due_at) in enumerate(
                [(True, 1), (False, 3), (False, 2), (False, 1e12)], 1
            ):
                row = {"uid": str(number), "state": "", "last_image_at": 0}
                session.add(Study(id=number, backfill=backfill, due_at=due_at, **row))
        yield [
            WorkQueue(database, clock, Study, [~Study.backfill, Study.backfill.is_(True)]) for _ in range(2)
        ]


def test_each_due_row_goes_to_one_worker_and_the_first_lane_first(queues):
    ours, theirs = queues
    with ours.lease() as first, theirs.lease() as second, ours.lease() as third, theirs.lease() as fourth:
        assert ([lease.row_id for lease in (first, second, third)], fourth) == ([3, 2, 1], None)


def test_a_lease_that_is_renewed_holds_and_one_that_is_not_is_lost(queues, clock):
    ours, theirs = queues
    with ours.lease() as lease:
        clock.now += LEASE_SECONDS - 1
        ours.renew()
        clock.now += LEASE_SECONDS - 1
        with theirs.lease(Study.id == 3) as other:
            assert other is None
        clock.now += 1
        with theirs.lease(Study.id == 3) as other:
            with ours.finish(lease) as (_, row):
                assert row is None
            with theirs.finish(other) as (_, row):
                assert row.id == 3
