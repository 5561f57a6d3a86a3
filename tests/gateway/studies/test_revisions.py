"""Timing, revisions and retention."""

import copy
import time

import pytest
from pydicom import dcmread, uid

from fourview.types import View
from fourview_gateway.outbound.report import read_scores
from tests.support.archives import Archive
from tests.support.commands import wait_for
from tests.support.engines import Faulty
from tests.support.forms import write_form
from tests.support.phantoms import changed, exam, rejection_note, retake


def scores(study):
    return {side: breast["score"] for side, breast in study["breasts"].items()}


def test_interleaved_studies_with_one_association_an_image(start, archive):
    gateway = start(destinations=[archive.address], incomplete_seconds=300)
    left, right = exam("L"), exam("R")
    for view in View:
        uids = gateway.send(left[view]), gateway.send(right[view])
    archive.wait(2)
    reports = {report.StudyInstanceUID: report for report in archive.reports}
    for study_uid, side in zip(uids, "LR", strict=True):
        study = gateway.wait(study_uid)
        assert (study["status"], study["revision"]) == ("scored", 1)
        assert [name for name, breast in study["breasts"].items() if breast["flagged"]] == [side]
        assert read_scores(reports[study_uid]) == scores(study)


def test_a_complete_exam_is_shown_at_once_but_delivered_only_when_quiet(start, archive):
    gateway = start(destinations=[archive.address], quiet_seconds=300)
    study = gateway.wait(gateway.send(*exam().values()), status="scored")
    time.sleep(0.7)
    assert gateway.study(study["study_uid"])["state"] == "scored" and not archive.reports


def test_an_incomplete_exam_waits_and_is_then_scored(start):
    gateway = start(incomplete_seconds=2)
    sent = time.monotonic()
    study_uid = gateway.send(*list(exam().values())[:3])
    study = gateway.wait(study_uid, status="partial")
    assert time.monotonic() - sent >= 2
    assert study["breasts"]["R"]["reason"] == "no usable RMLO image"


def test_implants_wait_for_their_displaced_views(start):
    gateway = start(incomplete_seconds=300)
    images = [changed(image, BreastImplantPresent="YES") for image in exam().values()]
    study_uid = gateway.send(*images)
    assert (
        wait_for(lambda: len((study := gateway.study(study_uid))["skipped"]) == 4 and study)["status"]
        == "pending"
    )
    gateway.send(*(changed(retake(image), SeriesDescription=f"{image.ViewPosition} ID") for image in images))
    study = gateway.wait(study_uid)
    assert (study["status"], study["revision"], len(study["notes"])) == ("scored", 1, 2)


def test_a_later_image_makes_a_revision_that_names_its_predecessor(gateway, archive):
    images = exam()
    study_uid = gateway.send(*images.values())
    first = archive.wait()
    gateway.send(retake(images["RCC"], "R"), retake(images["RMLO"], "R"))
    second = archive.wait(2)
    named = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert named.ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert read_scores(second) == scores(gateway.wait(study_uid))
    assert read_scores(first)["R"] < 0.5 < read_scores(second)["R"]


def test_what_does_not_change_the_exam_makes_no_revision(gateway, archive, tmp_path):
    images = exam()
    study_uid = gateway.send(*images.values())
    report = archive.wait()
    gateway.send(*images.values(), report)
    assert len(gateway.files()) == 4
    assert gateway.study(study_uid)["state"] == "reported"

    gateway.send(dcmread(write_form("jpeg-2000", images["LCC"], tmp_path / "copy")))
    gateway.send(changed(retake(images["LCC"]), SOPClassUID=uid.XRayRadiationDoseSRStorage))
    study = gateway.wait(study_uid)
    assert (study["revision"], len(study["skipped"]), len(archive.reports)) == (1, 1, 1)


def test_other_pixels_under_the_same_uid_are_kept_and_flagged(gateway):
    images = exam()
    study_uid = gateway.wait(gateway.send(*images.values()))["study_uid"]
    gateway.send(changed(retake(images["LCC"], "L"), SOPInstanceUID=images["LCC"].SOPInstanceUID))
    study = gateway.wait(study_uid, revision=2)
    assert len(study["views"]["LCC"]) == 2 and "different images" in study["notes"][0]


def test_corrected_sides_win(start):
    gateway = start(incomplete_seconds=300)
    images = list(exam("L").values())
    study_uid = gateway.wait(gateway.send(*images))["study_uid"]
    swapped = [copy.deepcopy(image) for image in images]
    for image in swapped:
        changed(image, ImageLaterality="R" if image.ImageLaterality == "L" else "L", PatientOrientation=None)
    gateway.send(*swapped)
    assert gateway.wait(study_uid)["breasts"]["R"]["flagged"]
    gateway.send(*images)
    assert gateway.wait(study_uid)["breasts"]["L"]["flagged"]


def test_a_corrected_patient_gets_a_new_report(start, archive):
    gateway = start(destinations=[archive.address], incomplete_seconds=300)
    images = exam().values()
    gateway.send(*images)
    archive.wait()
    study_uid = gateway.send(*(changed(image, PatientID="RIGHT-ONE") for image in images))
    assert archive.wait(2).PatientID == gateway.study(study_uid)["patient_id"] == "RIGHT-ONE"


@pytest.mark.parametrize(
    ("keyword", "value"), [("PatientName", "Right^Name"), ("PatientBirthDate", "19600101")]
)
def test_a_corrected_name_or_birth_date_gets_a_new_report(gateway, archive, keyword, value):
    images = exam().values()
    study_uid = gateway.send(*images)
    archive.wait()
    gateway.send(*(changed(image, **{keyword: value}) for image in images))
    gateway.wait(study_uid)
    assert archive.wait(2)[keyword].value == value


def test_a_rejected_image_leaves_the_exam_and_its_score_is_withdrawn_at_once(start):
    gateway = start(incomplete_seconds=300)
    images = exam("L")
    study_uid = gateway.wait(gateway.send(*images.values()))["study_uid"]
    gateway.send(rejection_note(images["LCC"]))
    assert scores(gateway.wait(study_uid, status="pending")) == {"L": None, "R": None}
    gateway.send(better := retake(images["LCC"]))
    assert [image["sop_uid"] for image in gateway.wait(study_uid)["views"]["LCC"]] == [better.SOPInstanceUID]


def test_images_go_after_delivery_and_never_before(start):
    archive = Archive()
    gateway = start(destinations=[archive.address], retention_hours=0)
    study_uid = gateway.send(*exam().values())
    wait_for(lambda: gateway.wait(study_uid)["revisions"][0]["deliveries"][0]["failures"] >= 3)
    assert len(gateway.files()) == 4
    with archive:
        assert gateway.wait(study_uid, images_removed=True)["status"] == "scored"
    assert not gateway.files()


def test_after_retention(start, archive):
    gateway = start(destinations=[archive.address], retention_hours=0)
    images = exam("L")
    study_uid = gateway.send(*images.values())
    before = gateway.wait(study_uid, images_removed=True)

    gateway.send(retake(images["LCC"]), retake(images["LMLO"]))
    late = gateway.wait(study_uid, images_removed=True)
    assert (late["revision"], late["breasts"]) == (1, before["breasts"])
    assert ["after retention" in image["reason"] for image in late["skipped"]] == [True, True]

    gateway.send(*images.values())
    assert gateway.wait(study_uid, images_removed=True)["revision"] == 1

    gateway.send(rejection_note(images["LCC"]))
    assert read_scores(archive.wait(2))["L"] is None


def test_a_study_sent_again_slowly_after_retention_is_scored_whole(start):
    gateway = start(retention_hours=0, incomplete_seconds=300)
    images = exam()
    study_uid = gateway.send(*images.values())
    gateway.wait(study_uid, images_removed=True)
    gateway.send(retake(images["LCC"], "L"), retake(images["LMLO"], "L"))
    time.sleep(1.5)
    gateway.send(*images.values())
    assert gateway.wait(study_uid, revision=2)["breasts"]["L"]["flagged"]


def test_an_outage_of_the_engine_loses_nothing_and_sets_nothing_aside(start, engine):
    faulty = Faulty(engine)
    gateway = start(faulty, longest_retry_seconds=0.01)
    faulty.down = True
    study_uid = gateway.send(*exam().values())
    wait_for(lambda: gateway.http.get("/readyz").status_code == 503)
    time.sleep(1)
    assert gateway.study(study_uid)["status"] == "pending"
    faulty.down = False
    assert gateway.wait(study_uid)["status"] == "scored"


def test_a_study_that_keeps_failing_is_set_aside_and_blocks_nothing(start, engine, archive):
    faulty = Faulty(engine)
    faulty.poisoned = True
    gateway = start(faulty, destinations=[archive.address], longest_retry_seconds=0.05)
    failing, sound = gateway.send(*exam("L").values()), gateway.send(*exam().values())
    assert gateway.wait(sound)["status"] == "scored"
    study = gateway.wait(failing, state="set_aside")
    assert study["status"] == "not_scored" and "no finite score" in study["error"] and study["demo"]
    archive.wait(2)
    faulty.poisoned = False
    gateway.http.post(f"/api/studies/{failing}/rescore")
    assert gateway.wait(failing)["status"] == "scored"


def test_a_stray_image_of_another_patient_never_lends_its_name(gateway, archive):
    images = exam("L")
    study_uid = gateway.wait(gateway.send(*images.values()))["study_uid"]
    gateway.send(stray := changed(retake(images["RCC"]), PatientID="OTHER"))
    assert gateway.wait(study_uid)["status"] == "not_scored"
    gateway.send(rejection_note(stray))
    study = gateway.wait(study_uid)
    assert (study["status"], study["patient_id"]) == ("scored", "SECRET-ID")
    wait_for(lambda: archive.reports[-1].InstanceNumber == 3)
    assert {report.PatientID for report in archive.reports} == {"SECRET-ID"}


def test_a_withdrawn_score_is_not_shown_while_the_engine_is_down(start, engine):
    gateway, images = start(faulty := Faulty(engine)), exam()
    study_uid = gateway.wait(gateway.send(*images.values()))["study_uid"]
    faulty.down = True
    gateway.services.health.probe(afresh=True)
    gateway.send(rejection_note(images["LCC"]))
    assert scores(gateway.study(study_uid)) == {"L": None, "R": None}


def test_part_of_a_study_sent_again_after_retention_does_not_replace_its_result(start):
    gateway, images = start(retention_hours=0, incomplete_seconds=2, quiet_seconds=1), exam()
    study_uid = gateway.send(retake(images["LCC"], "L"), *images.values())
    before = gateway.wait(study_uid, images_removed=True)
    gateway.send(*images.values())
    assert gateway.wait(study_uid, images_removed=True)["breasts"] == before["breasts"]
