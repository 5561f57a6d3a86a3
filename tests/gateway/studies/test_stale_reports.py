"""The outbox sends only what is true now, and a PACS can tell which report is the newest."""

from fourview_gateway.outbound.report import read_scores
from fourview_gateway.outbound.senders import DicomSender
from tests.support.archives import webhook
from tests.support.phantoms import corrected, exam, rejection_note, retake
from tests.support.results import NO_SCORES, predecessors
from tests.support.stepped import HOUR


def test_a_report_on_images_withdrawn_during_an_outage_is_never_sent(gateway, archive):
    archive.stop()
    images = exam("L").values()
    gateway.settled(gateway.send(*images))
    gateway.send(rejection_note(*images))
    archive.start()
    gateway.run()
    assert [read_scores(report) for report in archive.reports] == [NO_SCORES]


def test_a_patient_corrected_during_an_outage_gets_the_only_report(gateway, archive):
    archive.stop()
    images = exam("L").values()
    gateway.settled(gateway.send(*images))
    first, *rest = (corrected(image, PatientID="RIGHT") for image in images)
    gateway.send(first)
    archive.start()
    gateway.run(200)
    gateway.settled(gateway.send(*rest))
    assert [report.PatientID for report in archive.reports] == ["RIGHT"]


def test_a_held_report_goes_when_the_doubt_proves_empty(gateway, archive):
    archive.stop()
    images = exam()
    study = gateway.settled(gateway.send(*images.values()))
    gateway.send(rejection_note(retake(images["LCC"])))
    archive.start()
    gateway.run()
    assert [report.SOPInstanceUID for report in archive.reports] == [study["revisions"][0]["report_uid"]]


def test_a_rejection_that_lands_while_the_association_opens_stops_the_report(gateway, archive, monkeypatch):
    images, associate = exam("L").values(), DicomSender._associate
    notes = [rejection_note(*images)]

    def slowly(*arguments):
        if notes:
            gateway.send(notes.pop())
        return associate(*arguments)

    monkeypatch.setattr(DicomSender, "_associate", slowly)
    gateway.settled(gateway.send(*images))
    assert [read_scores(report) for report in archive.reports] == [NO_SCORES]


def test_a_report_names_every_earlier_one_though_one_was_cancelled(gateway, archive):
    images = exam()
    gateway.settled(gateway.send(*images.values()))
    archive.stop()
    gateway.settled(gateway.send(retake(images["LCC"], "L")))
    study = gateway.settled(gateway.send(retake(images["RCC"], "R")))
    archive.start()
    gateway.run()
    first, third = archive.reports
    assert study["revisions"][1]["deliveries"][0]["error"] == "replaced by revision 3"
    assert third.InstanceNumber == 3 and first.SOPInstanceUID in predecessors(third)


def test_numbers_go_on_after_a_delete_and_a_resend(gateway, archive):
    images = exam()
    study_uid = gateway.settled(gateway.send(*images.values()))["study_uid"]
    gateway.settled(gateway.send(retake(images["LCC"], "L")))
    gateway.http.delete(f"/api/studies/{study_uid}").raise_for_status()
    gateway.settled(gateway.send(*images.values()))
    *earlier, last = archive.reports
    assert [report.SeriesNumber for report in archive.reports] == [9001, 9002, 9003]
    assert predecessors(last) == [report.SOPInstanceUID for report in earlier]


def test_a_clock_set_back_by_an_hour_stalls_nothing(start, archive, clock):
    gateway = start()
    archive.status = 0xA700
    gateway.settled(gateway.send(*exam().values()), 60)
    gateway.settled(gateway.send(*exam().values()), 1)
    archive.status, archive.reports = 0, []
    clock.now -= HOUR
    gateway.run(10)
    assert len(archive.reports) == 2

    gateway.settled(gateway.send(*exam().values()), 1)
    clock.now -= HOUR
    start().run(10)
    assert len(archive.reports) == 3


def test_two_reports_that_always_get_502_hold_up_no_other(start):
    with webhook(lambda result: 502 if result["status"] == "partial" else 200) as (url, requests):
        gateway = start(destinations=[f"webhook+{url}"])
        for _ in range(2):
            gateway.settled(gateway.send(*list(exam().values())[:3]), 400)
        study = gateway.settled(gateway.send(*exam().values()), 6)
    assert study["revisions"][0]["deliveries"][0]["delivered_at"] and len(requests) > 10


def test_a_rescore_after_the_clock_was_set_back_does_not_wait(gateway, clock):
    study_uid = gateway.settled(gateway.send(*list(exam().values())[:3]))["study_uid"]
    clock.now -= HOUR
    gateway.http.post(f"/api/studies/{study_uid}/rescore").raise_for_status()
    assert gateway.settled(study_uid)["state"] == "reported"
