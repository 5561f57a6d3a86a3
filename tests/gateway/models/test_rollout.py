"""Add, break, replace and promote a shadow model on Triton, under load and with restarts between."""

import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from fourview_gateway.outbound.report import read_scores
from tests.support.archives import Archive
from tests.support.commands import fourview, run, wait_for
from tests.support.phantoms import exam, save
from tests.support.results import flagged, scores
from tests.support.service import Service
from tests.support.versions import add_version


def run_rollout(repository, folder):
    """Returns the studies, oldest first, and the audit record's changes of model."""
    models, stop = shutil.copytree(repository, folder / "models"), threading.Event()
    with Archive() as archive, ThreadPoolExecutor(1) as sender:
        service = Service(folder, models, destinations=[archive.address], incomplete_seconds=300)

        def status():
            return service.http.get("/api/status").json()

        def wait_for_shadow(version):
            def has_scored():
                found = service.http.get("/api/shadow").json()
                return time.sleep(0.2) or any(s["model_version"] == version and s["compared"] for s in found)

            wait_for(has_scored, 180)

        def restart():
            service.stop(signal.SIGKILL)
            service.start()

        with service:
            sending = sender.submit(_send_until, stop, service, folder / "out")
            try:
                add_version(models, shadow=True, name="next", threshold=0.6)
                wait_for_shadow("1")
                add_version(models, shadow=True, name="next", broken=True, threshold=0.6)
                wait_for(lambda: time.sleep(0.2) or status()["failed_versions"], 180)
                restart()
                add_version(models, shadow=True, name="next", threshold=0.7)
                wait_for_shadow("3")
                fourview("models", "promote", "next", "--repository", models)
                wait_for(lambda: time.sleep(0.2) or "next" in status()["runtimes"], 180)
                restart()
            finally:
                stop.set()
            sent = sending.result() | {service.send(*exam("R").values()): "R"}
            studies = [service.wait(study_uid) for study_uid in sent]
            wait_for(lambda: not any(status()["undelivered"].values()))
            events = service.http.get("/api/audit", params={"limit": 10_000}).json()
    last_reports = {report.StudyInstanceUID: report for report in archive.reports}
    for study in studies:
        assert flagged(study) == sent[study["study_uid"]]
        assert read_scores(last_reports[study["study_uid"]]) == scores(study)
    return studies, [event["detail"] for event in events if event["action"] == "models"]


def _send_until(stop, service, folder):
    sent = {}
    while not stop.wait(1.5):
        lesions = ("", "L", "R")[len(sent) % 3]
        images = list(exam(lesions).values())
        for path in save(images, folder):
            while run("storescu", "127.0.0.1", service.settings.dicom_port, path, check=False).returncode:
                assert not stop.wait(0.2) or service.process.poll() is None
        sent[images[0].StudyInstanceUID] = lesions
    return sent


def test_no_study_is_lost_and_only_the_promoted_version_is_ever_delivered(repository, tmp_path):
    studies, changes = run_rollout(repository, tmp_path)
    versions = [(study["breasts"]["L"]["model"], study["breasts"]["L"]["model_version"]) for study in studies]
    assert list(dict.fromkeys(versions)) == [("fvnet", "1"), ("next", "3")]
    assert any("failed: next version 2" in change for change in changes)
    assert changes[-1] == "live: dualview version 1, next version 3"
