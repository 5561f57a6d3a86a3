"""Timing, revisions and retention."""

import copy

import pytest
from pydicom import dcmread

from fourview.types import View
from fourview_gateway.outbound.report import read_scores
from tests.support.forms import write_form
from tests.support.phantoms import changed, corrected, dose_report, exam, rejection_note, retake
from tests.support.results import NO_SCORES, flagged, predecessors, scores, used
from tests.support.stepped import HOUR


def test_interleaved_studies_with_one_association_an_image(gateway, archive):
    left, right = exam("L"), exam("R")
    for view in View:
        uids = gateway.send(left[view]), gateway.send(right[view])
        gateway.run(60)
    reports = {report.StudyInstanceUID: report for report in archive.reports}
    for study_uid, side in zip(uids, "LR", strict=True):
        study = gateway.study(study_uid)
        assert (study["status"], study["revision"], flagged(study)) == ("scored", 1, side)
        assert read_scores(reports[study_uid]) == scores(study)


def test_a_complete_exam_is_shown_at_once_but_delivered_only_when_quiet(gateway, archive):
    study_uid = gateway.send(*exam().values())
    assert gateway.settled(study_uid, 0.3)["status"] == "scored"
    assert gateway.settled(study_uid, 4.5)["state"] == "scored" and not archive.reports
    assert gateway.settled(study_uid, 0.3)["state"] == "reported" and len(archive.reports) == 1


def test_an_incomplete_exam_waits_and_is_then_scored(gateway):
    study_uid = gateway.send(*list(exam().values())[:3])
    waiting = gateway.settled(study_uid, 299)
    assert (waiting["status"], len(waiting["views"])) == ("pending", 3)
    study = gateway.settled(study_uid, 2)
    assert (study["status"], study["breasts"]["R"]["reason"]) == ("partial", "no usable RMLO image")


def test_implants_wait_for_their_displaced_views(gateway):
    images = [changed(image, BreastImplantPresent="YES") for image in exam().values()]
    study = gateway.settled(gateway.send(*images), 60)
    assert (study["status"], len(study["skipped"])) == ("pending", 4)
    displaced = [changed(retake(image), SeriesDescription=f"{image.ViewPosition} ID") for image in images]
    study = gateway.settled(gateway.send(*displaced))
    assert (study["status"], study["revision"], len(study["notes"])) == ("scored", 1, 2)


def test_a_later_image_makes_a_revision_that_names_its_predecessor(gateway, archive):
    images = exam()
    gateway.settled(gateway.send(*images.values()))
    study = gateway.settled(gateway.send(retake(images["RCC"], "R"), retake(images["RMLO"], "R")))
    first, second = archive.reports
    assert predecessors(second) == [first.SOPInstanceUID]
    assert read_scores(second) == scores(study)
    assert read_scores(first)["R"] < 0.5 < read_scores(second)["R"]


def test_what_does_not_change_the_exam_makes_no_revision(gateway, archive, tmp_path):
    images = exam()
    study_uid = gateway.settled(gateway.send(*images.values()))["study_uid"]
    gateway.send(*images.values(), *archive.reports)
    assert len(gateway.files()) == 4
    assert gateway.study(study_uid)["state"] == "reported"

    gateway.send(dose_report(images["LCC"]))
    assert gateway.study(study_uid)["status"] == "scored"
    study = gateway.settled(gateway.send(dcmread(write_form("jpeg-2000", images["LCC"], tmp_path / "copy"))))
    assert (study["state"], study["revision"], len(study["skipped"])) == ("reported", 1, 1)
    assert len(archive.reports) == 1


def test_a_dose_report_that_lands_during_the_inference_does_not_repeat_it(start, engine, monkeypatch):
    gateway, images, infer, calls = start(), exam(), engine.infer, []

    def interrupted(*request):
        calls.append(gateway.send(dose_report(images["LCC"])))
        return infer(*request)

    monkeypatch.setattr(engine, "infer", interrupted)
    study = gateway.settled(gateway.send(*images.values()))
    assert (study["state"], len(study["skipped"]), len(calls)) == ("reported", 1, 1)


def test_other_pixels_under_the_same_uid_are_kept_and_flagged(gateway):
    images = exam()
    gateway.settled(gateway.send(*images.values()))
    other = changed(retake(images["LCC"], "L"), SOPInstanceUID=images["LCC"].SOPInstanceUID)
    study = gateway.settled(gateway.send(other))
    assert (study["revision"], len(study["views"]["LCC"])) == (2, 2)
    assert "different images" in study["notes"][0]


def test_another_runtime_alone_makes_no_new_revision(gateway, archive, engine, monkeypatch):
    images, run, calls = exam("L").values(), engine._run, []

    def run_elsewhere(card, views):
        calls.append(card)
        return run(card, views)._replace(runtime="TensorRT f16 on GPU")

    before = gateway.settled(gateway.send(*images))
    monkeypatch.setattr(engine, "_run", run_elsewhere)
    after = gateway.settled(gateway.send(*(changed(image, InstitutionName="Other") for image in images)))
    assert calls and before["breasts"]["L"]["runtime"].endswith("on CPU")
    assert (after["revision"], after["breasts"], len(archive.reports)) == (1, before["breasts"], 1)


def test_sides_corrected_under_the_same_uids_win(gateway):
    images = list(exam("L").values())
    gateway.settled(gateway.send(*images))
    swapped = [copy.deepcopy(image) for image in images]
    for image in swapped:
        changed(image, ImageLaterality="R" if image.ImageLaterality == "L" else "L", PatientOrientation=None)
    assert flagged(gateway.settled(gateway.send(*swapped))) == "R"
    assert flagged(gateway.settled(gateway.send(*images))) == "L"


@pytest.mark.parametrize(
    ("keyword", "value"),
    [("PatientID", "RIGHT-ONE"), ("PatientName", "Right^Name"), ("PatientBirthDate", "19600101")],
)
def test_a_patient_corrected_under_the_same_uids_gets_a_new_report(gateway, archive, keyword, value):
    images = exam().values()
    gateway.settled(gateway.send(*images))
    study = gateway.settled(gateway.send(*(changed(image, **{keyword: value}) for image in images)))
    assert archive.reports[1][keyword].value == value
    assert archive.reports[1].PatientID == study["patient_id"]


def test_a_rejected_image_leaves_the_exam_and_its_score_is_withdrawn_at_once(gateway):
    images = exam("L")
    study_uid = gateway.settled(gateway.send(*images.values()))["study_uid"]
    gateway.send(rejection_note(images["LCC"]))
    assert scores(gateway.study(study_uid)) == scores(gateway.settled(study_uid, 60)) == NO_SCORES
    gateway.send(better := retake(images["LCC"]))
    assert used(gateway.settled(study_uid))["LCC"] == {better.SOPInstanceUID}


def test_images_go_after_delivery_and_never_before(start, archive):
    archive.status = 0xA700
    gateway = start(retention_hours=0)
    study_uid = gateway.send(*exam().values())
    assert gateway.settled(study_uid, 60)["revisions"][0]["deliveries"][0]["failures"] >= 3
    assert len(gateway.files()) == 4
    archive.status = 0
    study = gateway.settled(study_uid)
    assert (study["images_removed"], study["status"], gateway.files()) == (True, "scored", [])


def test_after_retention(gateway, archive):
    images = exam("L")
    study_uid = gateway.send(*images.values())
    before = gateway.settled(study_uid, 73 * HOUR)
    assert before["images_removed"]

    late = gateway.settled(gateway.send(retake(images["LCC"]), retake(images["LMLO"])), 73 * HOUR)
    assert (late["revision"], late["breasts"]) == (1, before["breasts"])
    assert ["after retention" in image["reason"] for image in late["skipped"]] == [True, True]

    assert gateway.settled(gateway.send(*images.values()), 73 * HOUR)["revision"] == 1

    gateway.settled(gateway.send(rejection_note(images["LCC"])))
    assert read_scores(archive.reports[1])["L"] is None


def test_a_study_sent_again_slowly_after_retention_is_scored_whole(start):
    gateway, images = start(retention_hours=0), exam()
    study_uid = gateway.settled(gateway.send(*images.values()))["study_uid"]
    gateway.send(retake(images["LCC"], "L"), retake(images["LMLO"], "L"))
    assert gateway.settled(study_uid, 60)["status"] == "scored"
    study = gateway.settled(gateway.send(*images.values()))
    assert (study["revision"], flagged(study)) == (2, "L")


def test_part_of_a_study_sent_again_after_retention_does_not_replace_its_result(start):
    gateway, images = start(retention_hours=0), exam()
    before = gateway.settled(gateway.send(retake(images["LCC"], "L"), *images.values()))
    assert before["images_removed"] and flagged(before) == "L"
    assert gateway.settled(gateway.send(*images.values()))["breasts"] == before["breasts"]


def test_a_study_sent_again_after_retention_with_one_image_replaced_is_scored(start):
    gateway, (lcc, *rest) = start(retention_hours=0), exam().values()
    gateway.settled(gateway.send(lcc, *rest))
    study = gateway.settled(gateway.send(retake(lcc, "L"), *rest))
    assert flagged(study) == "L" and "not sent again" in study["skipped"][0]["reason"]


def test_after_retention_an_earlier_copy_stands_in_for_an_equal_later_one(start):
    gateway, images = start(retention_hours=0), list(exam().values())
    gateway.settled(gateway.send(*images, *map(corrected, images)))
    assert flagged(gateway.settled(gateway.send(*images, retake(images[0], "L")))) == "L"


def test_a_file_that_cannot_be_removed_stops_no_other_removal(start):
    gateway = start()
    stuck = gateway.settled(gateway.send(*exam().values()))["study_uid"]
    (path := gateway.files()[0]).unlink()
    path.mkdir()
    other = gateway.settled(gateway.send(*exam().values()), 73 * HOUR)
    assert other["images_removed"] and not start().study(stuck)["images_removed"]
