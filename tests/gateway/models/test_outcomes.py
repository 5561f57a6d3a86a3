"""Watching the models in service: against uploaded outcomes, and by drift."""

import json

import openpyxl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fourview.errors import EngineError
from fourview_training.data.mammogram import Visit
from tests.gateway.models.test_shadow import engine
from tests.support.commands import fourview
from tests.support.phantoms import changed, exam

__all__ = ["engine"]

SHEET = "Patient ID;Cancer;Side\n0;yes;left\n1;no;\n2;yes;right\n3;no;\n4;yes;left\n"


@pytest.fixture
def gateway(start):
    gateway = start()
    for number, lesions in enumerate(["L", "", "R", "L", ""]):
        device = {
            "Manufacturer": 'Made "Up"\n',
            "ManufacturerModelName": f"M{number % 2}",
            "PatientAge": "057Y",
        }
        images = exam(lesions, 5000 + number % 4, Visit(str(number))).values()
        gateway.send(*(changed(image, StudyDate=f"2025010{number + 1}", **device) for image in images))
    gateway.run()
    return gateway


def test_the_report_for_a_range_of_dates_is_that_of_validate(gateway, tmp_path):
    assert gateway.http.get("/api/validation").status_code == 409
    assert gateway.http.put("/api/outcomes", content=SHEET.encode("utf-16")).json() == {
        "rows": 5,
        "cancers": 3,
    }
    dates = {"since": "2025-01-01", "until": "2025-01-04"}
    live, shadow = gateway.http.get("/api/validation", params=dates).json()
    sensitivities = [found["per_exam"]["metrics"]["sensitivity"]["value"] for found in (live, shadow)]
    assert (live["exams"], live["cancers"], sensitivities) == (4, 2, [1, 0]) and shadow["comparisons"]

    (tmp_path / "scores.csv").write_text(gateway.http.get("/api/studies.csv", params=dates).text)
    (tmp_path / "outcomes.csv").write_text(SHEET)
    command = (
        "validate",
        tmp_path / "scores.csv",
        "--outcomes",
        tmp_path / "outcomes.csv",
        "--out",
        tmp_path / "out",
    )
    offline = json.loads(fourview(*command, "--json").stdout)
    assert offline["per_exam"]["metrics"]["auc"]["value"] == live["auc"]
    # The fifth study is outside the range, so only the gateway knows that its cancer has an exam.
    assert live["flow"]["unmatched_rows"] == live["flow"]["unmatched_cancers"] == 0
    assert offline["flow"] == live["flow"] | {"unmatched_rows": 1, "unmatched_cancers": 1}
    assert "device_model" in offline["subgroups"].keys() & live["subgroups"].keys()

    page = gateway.http.get("/api/validation.html", params=dates)
    assert (
        "timid version 1 in shadow" in page.text
        and "unsafe-inline" in page.headers["content-security-policy"]
    )
    assert str(gateway.settings.state) not in page.text


def test_labels_come_from_all_studies_and_each_is_in_a_shadows_flow(start, engine, monkeypatch):
    def run(card, views, run=engine._run):
        if card.model == "timid":
            raise EngineError("broken")
        return run(card, views)

    monkeypatch.setattr(engine, "_run", run)
    gateway = start()
    for patient, day in (("A", "20210101"), ("A", "20250101"), ("B", "20210101"), ("C", "19000101")):
        images = exam("", 5000, Visit(patient + day)).values()
        gateway.send(*(changed(image, StudyDate=day, PatientID=patient) for image in images))
    gateway.run()
    assert "19000101" not in gateway.http.get("/api/studies.csv").text.split(",")

    gateway.http.put("/api/outcomes", content="MRN,Cancer\nA,yes\nB,no\nC,no\n")
    live, shadow = gateway.http.get("/api/validation", params={"until": "2021-12-31"}).json()
    assert (live["exams"], live["cancers"], live["flow"]["losses"][0]["cancers"]) == (2, 0, 1)
    assert [(loss["reason"], loss["exams"]) for loss in shadow["flow"]["losses"]] == [
        ("the shadow model failed", 3)
    ]
    assert gateway.http.get("/api/validation.html").status_code == 200

    refused = gateway.http.put("/api/outcomes", content="MRN,Dx date\nA,03/04/2025\n")
    assert refused.json()["detail"].endswith("give date_order=dmy or mdy with the upload")
    gateway.http.put("/api/outcomes", content="MRN,Cancer\nA,yes\n")
    assert "give unlisted_negative=true" in gateway.http.get("/api/validation").json()["detail"]


def test_a_workbook_is_taken_and_a_bad_sheet_replaces_nothing(gateway, tmp_path):
    book = openpyxl.Workbook()
    for line in SHEET.splitlines():
        book.active.append(line.split(";"))
    book.save(tmp_path / "outcomes.xlsx")
    assert (
        gateway.http.put("/api/outcomes", content=(tmp_path / "outcomes.xlsx").read_bytes()).json()["rows"]
        == 5
    )
    refused = gateway.http.put("/api/outcomes", content=SHEET.replace("no", "perhaps"))
    assert refused.status_code == 422 and refused.json()["detail"].startswith("the outcomes, row 3")
    assert gateway.http.get("/api/validation").json()[0]["exams"] == 5
    gateway.http.delete("/api/outcomes")
    assert gateway.http.get("/api/validation").status_code == 409


def test_drift_and_the_flag_rate_are_by_device_and_survive_a_restart(gateway, start):
    def recent(gateway):
        families = text_string_to_metric_families(gateway.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return {
            (s.name, s.labels.get("device")): s.value
            for s in samples
            if "drift" in s.name or "_flag_" in s.name
        }

    before = recent(gateway)
    assert (before["fourview_flag_ratio", None], before["fourview_score_drift_breasts", None]) == (0.3, 10)
    assert before["fourview_device_flag_ratio", "Made Up M1"] == 0.25
    assert recent(start()) == before
