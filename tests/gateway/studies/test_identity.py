"""Whose study it is."""

import pytest
from pydicom import DataElement, config

from fourview_gateway.outbound.report import read_scores
from fourview_gateway.peers.stow import stow_request
from tests.support.commands import run
from tests.support.phantoms import changed, dose_report, exam, rejection_note, retake, save
from tests.support.results import NO_SCORES, scores
from tests.support.stepped import HOUR

FIRST = {"PatientName": "First^Patient", "PatientBirthDate": "19600101", "IssuerOfPatientID": "NORTH"}


@pytest.mark.parametrize(
    "other",
    [
        {"PatientID": "", "PatientName": "Second^Patient", "PatientBirthDate": "19700202"},
        {"IssuerOfPatientID": "SOUTH", "PatientName": "Second^Patient"},
        {"PatientBirthDate": "19700202", "PatientName": "Second^Patient"},
    ],
)
def test_another_patients_views_are_a_conflict_and_the_console_names_both(gateway, archive, other):
    lcc, lmlo, rcc, rmlo = (changed(image, **FIRST) for image in exam("R").values())
    study = gateway.settled(gateway.send(lcc, lmlo, changed(rcc, **other), changed(rmlo, **other)))
    (report,) = archive.reports
    assert (read_scores(report), report.PatientName) == (NO_SCORES, "First^Patient")
    assert "Second" not in str(report)
    page = gateway.http.get(f"/studies/{study['study_uid']}").text
    assert "First Patient, ID SECRET-ID of NORTH" in page and "Second Patient, ID" in page


def test_an_empty_id_joins_where_name_and_birth_date_agree(gateway, archive):
    *named, last = (changed(image, **FIRST) for image in exam().values())
    assert gateway.settled(gateway.send(*named, changed(last, PatientID="")))["status"] == "scored"
    assert archive.reports[0].PatientID == "SECRET-ID"


def test_a_stray_image_of_another_patient_never_lends_its_name(gateway, archive):
    images = exam("L")
    gateway.settled(gateway.send(*images.values()))
    stray = changed(retake(images["RCC"]), PatientID="OTHER")
    assert gateway.settled(gateway.send(stray))["status"] == "not_scored"
    study = gateway.settled(gateway.send(rejection_note(stray)))
    assert (study["status"], study["patient_id"], study["conflicting_patients"]) == (
        "scored",
        "SECRET-ID",
        [],
    )
    assert [report.PatientID for report in archive.reports] == ["SECRET-ID"] * 3


@pytest.mark.parametrize("after", [HOUR, 73 * HOUR], ids=["before retention", "after retention"])
def test_a_stray_dose_report_renames_nobody(gateway, archive, after):
    images = exam("L")
    before = gateway.settled(gateway.send(*images.values()), after)
    study = gateway.settled(
        gateway.send(dose_report(images["LCC"], PatientID="OTHER", PatientName="Other^Name"))
    )
    assert (study["patient_name"], scores(study)) == (before["patient_name"], scores(before))
    assert len(archive.reports) == 1


def test_a_study_without_a_mammogram_gets_no_report_and_no_place_in_the_worklist(gateway, archive):
    images = exam()
    study_uid = gateway.send(dose_report(images["LCC"]))
    assert gateway.http.get("/api/studies").json() == []
    study = gateway.settled(study_uid, 73 * HOUR)
    assert (archive.reports, gateway.http.get("/api/studies").json(), gateway.files()) == ([], [], [])
    assert (study["state"], study["patient_name"], len(study["skipped"])) == ("ignored", "", 1)

    assert gateway.settled(gateway.send(*images.values()))["status"] == "scored"
    assert len(archive.reports) == len(gateway.http.get("/api/studies").json()) == 1


def test_a_name_that_decodes_to_a_lone_surrogate_stops_nothing(gateway, archive, tmp_path):
    first, *rest = exam().values()
    odd = [changed(image, SpecificCharacterSet="ABCDE", PatientName="NNNNNNNN") for image in rest]
    for path in (paths := save(odd, tmp_path)):
        path.write_bytes(path.read_bytes().replace(b"ABCDE", b"UTF_7").replace(b"NNNNNNNN", b"A+2AA-^B"))
    gateway.send(first)
    run("storescu", "127.0.0.1", gateway.settings.dicom_port, *paths)
    later = gateway.settled(gateway.send(*exam().values()))
    assert later["status"] == gateway.study(first.StudyInstanceUID)["status"] == "scored"
    assert len(archive.reports) == 2 and gateway.http.get("/").is_success


@pytest.mark.parametrize("keyword", ["SeriesInstanceUID", "SOPInstanceUID", "StudyInstanceUID"])
def test_a_uid_with_two_values_ends_in_a_report(gateway, archive, keyword, tmp_path):
    images = list(exam().values())
    for image in images:
        image[keyword] = DataElement(
            keyword, "UI", [image[keyword].value, "1.2"], validation_mode=config.IGNORE
        )
    headers, body = stow_request(*(path.read_bytes() for path in save(images, tmp_path)))
    assert gateway.http.post("/dicom-web/studies", headers=headers, content=body).status_code == 200
    gateway.run()
    assert None not in read_scores(archive.reports[0]).values()


def test_a_character_set_that_no_text_can_be_written_in_ends_in_a_report(gateway, archive, tmp_path):
    paths = save([changed(image, SpecificCharacterSet="ABCD") for image in exam().values()], tmp_path)
    headers, body = stow_request(*(path.read_bytes().replace(b"ABCD", b"hex ") for path in paths))
    gateway.http.post("/dicom-web/studies", headers=headers, content=body).raise_for_status()
    gateway.run()
    assert len(archive.reports) == 1
