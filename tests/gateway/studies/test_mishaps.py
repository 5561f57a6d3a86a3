"""What is only about the moment is tried again, and never taken for a fact about an image."""

import errno
import os
import signal
import sqlite3
from pathlib import Path

import psutil
import pytest
from sqlalchemy import event

from fourview.errors import EngineUnavailableError
from fourview.pixels.loader import Loader
from fourview_gateway.outbound.report import read_scores
from fourview_gateway.studies import worker
from tests.support.engines import Faulty
from tests.support.phantoms import changed, exam, rejection_note, retake, save
from tests.support.results import NO_SCORES, flagged, scores
from tests.support.stepped import HOUR


def file_of(gateway, image):
    return next(path for path in gateway.files() if image.SOPInstanceUID.encode() in path.read_bytes())


def test_paused_decoders_remove_no_retake(start, archive, tmp_path):
    others = set(psutil.Process().children())
    with Loader(decode_seconds=60, isolate_all=True) as loader:
        gateway, images = start(loader=loader), exam()
        loader.start_children()
        gateway.settled(gateway.send(*images.values()), 1)
        for child in set(psutil.Process().children()) - others:
            child.send_signal(signal.SIGSTOP)
        for child in loader._children:
            child._seconds = 0.01
        study = gateway.settled(gateway.send(retake(images["LCC"], "L"), retake(images["LMLO"], "L")), 10)
        assert (study["status"], archive.reports) == ("pending", []) and "to decode" in study["error"]
        for child in loader._children:
            child._seconds = 60
        assert flagged(gateway.settled(study["study_uid"])) == "L"
    assert len(archive.reports) == 1


@pytest.mark.parametrize(
    "error", [OSError(errno.EMFILE, "Too many open files"), MemoryError(), OSError(errno.EIO, "I/O")]
)
def test_an_hour_of_failed_reads_costs_no_image(gateway, archive, monkeypatch, error):
    def fail(*_):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr("fourview.pixels.preprocess.open_source", fail)
        study = gateway.settled(gateway.send(*exam("L").values()), HOUR)
        assert (study["state"], archive.reports) == ("receiving", [])
        assert gateway.http.get("/api/status").json()["failing"] == 1
    study = gateway.settled(study["study_uid"])
    assert (study["state"], study["error"], flagged(study)) == ("reported", None, "L")


def test_a_report_that_cannot_be_written_is_tried_until_it_can(gateway, archive, monkeypatch):
    def fail(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(worker, "write_report", fail)
        study = gateway.settled(gateway.send(*exam().values()), 5 * HOUR)
    assert gateway.settled(study["study_uid"])["state"] == "reported"
    assert read_scores(archive.reports[0]) == scores(study)


def test_a_truly_damaged_retake_is_named_in_the_notes(gateway, archive):
    images = exam()
    damaged = retake(images["LMLO"], "L")
    study = gateway.settled(
        gateway.send(*images.values(), changed(damaged, PixelData=damaged.PixelData[:1000]))
    )
    assert study["status"] == "scored" and study["notes"][0].startswith("an LMLO image was not scored")
    assert study["notes"][0] in str([item.value for item in archive.reports[0].iterall()])


@pytest.mark.parametrize("harm", ["truncated", "missing"])
def test_a_harmed_spool_file_is_mended_by_sending_it_again(start, archive, loader, harm):
    gateway, images = start(), exam("L")
    study_uid = gateway.send(*images.values())
    path = file_of(gateway, images["LCC"])
    if harm == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:5000])
    loader.forget({path})
    study = gateway.settled(study_uid)
    assert study["status"] == "pending" and "retention" not in str(study)
    study = gateway.settled(gateway.send(images["LCC"]))
    assert (study["status"], flagged(study), len(gateway.files()), len(archive.reports)) == (
        "scored",
        "L",
        4,
        1,
    )


def test_a_file_that_stays_missing_ends_in_a_report_without_that_breast(start, archive, loader):
    gateway, images = start(send_heat_maps=True), exam()
    study_uid = gateway.send(*images.values(), lesion := retake(images["LCC"], "L"))
    (path := file_of(gateway, lesion)).unlink()
    loader.forget({path})
    study = gateway.settled(study_uid, 4.1 * HOUR)
    assert (study["state"], study["status"], scores(study)["L"]) == ("set_aside", "partial", None)
    assert "LCC image was not scored: cannot read the file" in study["notes"][0]
    assert read_scores(archive.reports[0]) == scores(study)
    assert flagged(gateway.settled(gateway.send(lesion))) == "L"


def test_a_file_lost_after_scoring_costs_the_report_only_its_pictures(start, archive):
    gateway, images = start(send_heat_maps=True), exam()
    study = gateway.settled(gateway.send(*images.values()), 1)
    file_of(gateway, images["LCC"]).unlink()
    gateway.run(60)
    assert read_scores(archive.reports[0]) == scores(study)


def test_another_studys_upload_with_a_bad_vr_holds_nothing_up(gateway, archive, tmp_path):
    (path,) = save([exam()["LCC"]], tmp_path)
    upload = gateway.services.spool.begin()
    upload.write(path.read_bytes()[:5000].replace(b"\x20\x00\x0d\x00UI", b"\x20\x00\x0d\x00FD"))
    assert gateway.settled(gateway.send(*exam().values()), 6)["state"] == "reported"
    upload.close(keep=False)


def test_an_outage_of_the_engine_loses_nothing_and_counts_against_no_study(start, engine):
    gateway = start(faulty := Faulty(engine))
    faulty.down = True
    study = gateway.settled(gateway.send(*exam().values()), 5 * HOUR)
    assert (study["status"], study["error"], gateway.http.get("/readyz").status_code) == (
        "pending",
        None,
        503,
    )
    faulty.down = False
    gateway.services.health.probe(afresh=True)
    assert gateway.settled(study["study_uid"])["status"] == "scored"


def test_a_withdrawn_score_is_not_shown_while_the_engine_is_down(start, engine):
    gateway, images = start(faulty := Faulty(engine)), exam()
    gateway.settled(gateway.send(*images.values()))
    faulty.down = True
    gateway.services.health.probe(afresh=True)
    assert scores(gateway.settled(gateway.send(rejection_note(images["LCC"])))) == NO_SCORES


def test_a_study_that_fails_for_hours_is_set_aside_with_a_report_and_blocks_nothing(start, engine, archive):
    gateway = start(faulty := Faulty(engine), longest_retry_seconds=600)
    faulty.poisoned = True
    failing, sound = gateway.send(*exam("L").values()), gateway.send(*exam().values())
    assert gateway.settled(sound, 6)["state"] == "reported"
    assert gateway.settled(failing, 3.9 * HOUR)["state"] == "receiving"
    study = gateway.settled(failing, 0.3 * HOUR)
    assert (study["state"], study["status"], study["demo"]) == ("set_aside", "not_scored", True)
    assert "no finite score" in study["error"] and read_scores(archive.reports[1]) == NO_SCORES
    assert not gateway.settled(failing, 73 * HOUR)["images_removed"]
    faulty.poisoned = False
    gateway.http.post(f"/api/studies/{failing}/rescore")
    assert flagged(gateway.settled(failing)) == "L"


def test_on_a_full_disk_people_can_still_look_and_are_audited_later(gateway):
    def full(_connection, _cursor, statement, *_):
        if statement.startswith("INSERT"):
            raise sqlite3.OperationalError("database or disk is full")

    study_uid = gateway.send(*exam().values())
    gateway.run()
    event.listen(gateway.database.engine, "before_cursor_execute", full)
    assert [study["status"] for study in gateway.http.get("/api/studies").json()] == ["scored"]
    assert gateway.study(study_uid)["status"] == "scored"
    event.remove(gateway.database.engine, "before_cursor_execute", full)
    gateway.run()
    assert [found["action"] for found in gateway.http.get("/api/audit").json()[-2:]] == ["listed", "viewed"]


def test_the_images_of_a_deleted_database_are_reported_and_then_expire(start, archive, caplog):
    gateway = start()
    study_uid = gateway.send(*exam("L").values())
    for path in gateway.settings.state.glob("fourview.db*"):
        path.unlink()
    study = (gateway := start()).settled(study_uid, 73 * HOUR)
    assert (flagged(study), len(archive.reports), gateway.files()) == ("L", 1, [])
    assert "the database knows nothing of 4 stored files" in caplog.text


def test_a_damaged_header_names_its_view_and_replaces_no_sound_copy(gateway):
    images = exam("L")
    before = gateway.settled(gateway.send(*images.values()))
    study = gateway.settled(
        gateway.send(changed(images["LCC"], Rows=None), changed(retake(images["RCC"]), Rows=None))
    )
    assert scores(study) == scores(before)
    assert [note[:28] for note in study["notes"]] == [
        "an LCC image was not scored:",
        "an RCC image was not scored:",
    ]


def test_a_study_that_alone_misses_the_engines_deadline_ends_in_a_report(start, engine, archive, monkeypatch):
    def too_slow(*_):
        raise EngineUnavailableError("deadline exceeded")

    gateway = start(faulty := Faulty(engine), give_up_hours=0.1)
    monkeypatch.setattr(faulty, "_run", too_slow)
    assert gateway.settled(gateway.send(*exam().values()))["state"] == "set_aside" and archive.reports


def test_images_that_hang_their_decoders_hold_up_no_other(tmp_path):
    hanging = [tmp_path / str(number) for number in range(4)]
    with Loader(workers=2, decode_seconds=50, isolate_all=True) as loader:
        for path in hanging:
            os.mkfifo(path)  # reading it waits for a writer
        stuck = [loader.submit(Path.read_bytes, path) for path in hanging]
        assert loader.submit(Path.exists, tmp_path).result()
        assert not any(future.done() for future in stuck)
        for path in hanging:
            path.write_bytes(b"")
