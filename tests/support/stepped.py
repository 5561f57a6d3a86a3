"""A gateway on a fake clock, whose workers run only when a test lets time pass. Nothing sleeps."""

from contextlib import closing, contextmanager

from sqlalchemy import func, select

from fourview_gateway.gateway import Gateway
from fourview_gateway.inbound.listener import Listener
from fourview_gateway.models.engine_health import EngineHealth
from fourview_gateway.outbound.senders import make_sender
from fourview_gateway.settings import Settings
from fourview_gateway.state.database import Database
from fourview_gateway.state.tables import Delivery, ShadowScore, Study
from fourview_gateway.web.app import serve_http
from tests.support.ports import free_port
from tests.support.service import PORTS, Client

MINUTE, HOUR = 60, 3600
_NEXT_DUE = [
    select(func.min(table.due_at)).where(table.due_at.is_not(None))
    for table in (Study, Delivery, ShadowScore)
]


class FakeClock:
    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now


class Stepper:
    """Starts a gateway's parts as after a restart, and drives them."""

    def __init__(self, settings, database, engine, loader, senders, clock):
        self.health = EngineHealth(engine, settings)
        self.health.probe(patience=None)
        self.parts = Gateway(settings, database, self.health, loader, loader, senders, clock)
        self.parts.recover()
        self.clock, self._database, self._longest = clock, database, settings.longest_retry_seconds

    def work(self):
        """Do all that is due now."""
        parts = self.parts
        parts.schedule.follow_clock()
        while parts.worker.work_once() or parts.retry_worker.work_once():
            pass
        while parts.shadow_worker.work_once():
            pass
        for destination in parts.outbox.queues:
            while parts.outbox.deliver_once(destination):
                pass

    def run(self, seconds):
        """Let that much time pass, stopping wherever work is due."""
        end = self.clock.now + seconds
        self.work()
        while self.clock.now < end:
            with self._database.engine.connect() as connection:
                due = [time for query in _NEXT_DUE if (time := connection.scalar(query))]
            stuck = self.clock.now + self._longest  # what is overdue is held, or waits for a peer
            self.clock.now = min([end, *(time if time > self.clock.now else stuck for time in due)])
            self.work()
        self.parts.keep_house()


class SteppedClient(Client):
    def run(self, seconds=10 * MINUTE):
        self.stepper.run(seconds)

    def settled(self, uid, seconds=10 * MINUTE):
        """The study, after enough time for an incomplete one to be reported too."""
        self.run(seconds)
        return self.study(uid)


@contextmanager
def stepped_gateway(state, engine, loader, clock, **changes):
    """With the default timing, real listeners and real senders."""
    given = {"state": state, "allow_demo_model": True, "min_free_mb": 10} | changes
    settings = Settings.model_validate({name: free_port() for name in PORTS} | given)
    senders = {destination.name: make_sender(destination, settings) for destination in settings.destinations}
    with closing(Database(settings.state)) as database:
        client = SteppedClient(settings)
        client.stepper = Stepper(settings, database, engine, loader, senders, clock)
        client.services, client.database = client.stepper.parts.services, database
        listener = Listener(settings, client.services.spool, client.services.intake)
        with listener, serve_http(client.services), closing(client.http):
            listener.start()
            try:
                yield client
            finally:
                listener.stop()
