import csv
import shutil
import time

import pytest

from fourview.engines.in_process import InProcessEngine
from fourview.errors import EngineError
from fourview.triton.activation import promote
from fourview_gateway.models import engine_health
from tests.support.archives import webhook
from tests.support.phantoms import exam, rejection_note, retake
from tests.support.results import flagged
from tests.support.versions import add_version


@pytest.fixture
def engine(repository, tmp_path):
    """Beside the live models runs `timid`, which flags nothing."""
    models = shutil.copytree(repository, tmp_path / "models")
    add_version(models, shadow=True, name="timid", threshold=0.9999999)
    engine = InProcessEngine(models, serving=True)
    engine.refresh()
    return engine


def test_shadow_scores_are_stored_and_compared_but_never_delivered(start, archive):
    with webhook() as (url, requests):
        gateway = start(destinations=[archive.address, f"webhook+{url}"], retention_hours=0)
        uids = [gateway.send(*exam(lesions).values()) for lesions in ("L", "", "")]
        study = gateway.settled(uids[0])
    assert len(requests) == 3 and "timid" not in str([requests, [str(report) for report in archive.reports]])
    (shadow,) = study["shadows"]
    assert (flagged(study), flagged(shadow), shadow["agrees"]) == ("L", "", False)

    (summary,) = gateway.http.get("/api/shadow").json()
    assert (summary["compared"], summary["discordant"], summary["agreement"]) == (3, 1, pytest.approx(2 / 3))
    assert [found["study_uid"] for found in gateway.http.get("/api/studies?discordant=true").json()] == uids[
        :1
    ]
    row = list(csv.DictReader(gateway.http.get("/api/studies.csv").text.splitlines()))[-1]
    assert (row["L_flagged"], row["shadow_left_flagged"], row["shadow_agrees"]) == ("True", "False", "False")
    assert float(row["shadow_score"]) == shadow["breasts"]["L"]["score"]
    assert (
        'results_total{model="timid",outcome="discordant",version="1"} 1.0'
        in gateway.http.get("/metrics").text
    )
    assert "timid version 1, in shadow" in gateway.http.get("/status").text


def test_a_shadow_waits_for_live_work_and_follows_each_revision(gateway):
    images, upload = exam(), gateway.services.spool.begin()
    study_uid = gateway.send(*images.values())
    assert gateway.settled(study_uid)["shadows"][0]["breasts"] == {}
    upload.close(keep=False)
    assert gateway.settled(study_uid)["shadows"][0]["agrees"] is True

    gateway.send(lesion := retake(images["LCC"], "L"))
    assert gateway.study(study_uid)["shadows"] == []
    assert [shadow["agrees"] for shadow in gateway.settled(study_uid)["shadows"]] == [False]
    gateway.settled(gateway.send(rejection_note(lesion)))
    assert gateway.http.get("/api/studies?discordant=true").json() == []


def test_a_shadow_that_fails_harms_nothing(start, engine, archive, monkeypatch):
    def run(card, views, run=engine._run):
        if card.model == "timid":
            raise EngineError("broken")
        return run(card, views)

    monkeypatch.setattr(engine, "_run", run)
    gateway = start(retention_hours=0)
    study = gateway.settled(gateway.send(*exam("L").values()))
    assert (study["state"], flagged(study), study["images_removed"], len(archive.reports)) == (
        "reported",
        "L",
        True,
        1,
    )
    assert (study["shadows"][0]["error"], gateway.http.get("/api/shadow").json()[0]["failed"]) == (
        "broken",
        1,
    )
    assert gateway.http.get("/readyz").is_success


def test_each_change_of_model_is_audited_once_and_a_failed_version_shows(start, engine, tmp_path):
    start()
    gateway = start()
    add_version(tmp_path / "models", broken=True)
    engine.refresh()
    gateway.run(1)
    served = "live: dualview version 1, fvnet version 1; shadow: timid version 1"
    events = [
        event["detail"] for event in gateway.http.get("/api/audit").json() if event["action"] == "models"
    ]
    assert events == [served, f"{served}; failed: fvnet version 2"]
    assert "fvnet version 2 has failed" in gateway.http.get("/status").text
    assert "fourview_failed_versions 1.0" in gateway.http.get("/metrics").text


def test_a_shadow_that_is_slow_to_load_delays_no_study_and_misses_none(start, engine, tmp_path, monkeypatch):
    gateway = start(restarted := InProcessEngine(tmp_path / "models", serving=True))
    load, study_uid = restarted._follower._try_version, gateway.send(*exam().values())

    def slowly(card):
        later = time.monotonic() + 10 * engine_health.HUNG_SECONDS
        with monkeypatch.context() as patch:
            patch.setattr(engine_health, "monotonic", lambda: later)
            seen.append(gateway.settled(study_uid, 10))
        load(card)

    seen = []
    monkeypatch.setattr(restarted._follower, "_try_version", slowly)
    gateway.services.health.refresh()
    assert [(study["state"], study["shadows"]) for study in seen] == [("reported", [])]
    gateway.run(1)
    assert gateway.settled(study_uid)["shadows"][0]["agrees"] is True


def test_the_drift_of_a_model_ends_with_its_service(gateway, engine, tmp_path):
    gateway.settled(gateway.send(*exam().values()))
    assert 'score_drift_ratio{model="fvnet"}' in gateway.http.get("/metrics").text
    promote(tmp_path / "models", "timid")
    engine.refresh()
    gateway.run(1)
    assert "score_drift_ratio{" not in gateway.http.get("/metrics").text
