import threading
import time

from fourview.errors import EngineUnavailableError
from fourview_gateway.models import engine_health
from tests.support.engines import Faulty
from tests.support.phantoms import exam


class Hanging(Faulty):
    """While `answering` is clear, every request waits, and then misses its deadline."""

    def __init__(self, engine):
        super().__init__(engine)
        self.answering, self.asked = threading.Event(), threading.Event()
        self.answering.set()

    def check(self):
        if not self.answering.is_set():
            self.asked.set()
            assert self.answering.wait(60)
            self.down = True
            raise EngineUnavailableError("deadline exceeded")
        super().check()


def test_a_hung_engine_shows_at_once_and_counts_against_no_study(start, engine, monkeypatch):
    gateway = start(hanging := Hanging(engine))
    hanging.answering.clear()
    study_uid = gateway.send(*exam().values())
    working = threading.Thread(target=gateway.run, args=[1])
    working.start()
    assert hanging.asked.wait(60)
    later = time.monotonic() + engine_health.HUNG_SECONDS + 1
    with monkeypatch.context() as patch:
        patch.setattr(engine_health, "monotonic", lambda: later)
        assert gateway.http.get("/api/status").json()["engine_fault"] == "the engine does not answer"
        assert gateway.http.get("/readyz").status_code == 503
    hanging.answering.set()
    working.join()
    assert gateway.study(study_uid)["error"] is None
    hanging.down = False
    gateway.services.health.probe(afresh=True)
    assert gateway.settled(study_uid)["status"] == "scored"
