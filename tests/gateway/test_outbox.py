import socket

from pydicom import dcmread, uid

from tests.support import service
from tests.support.archives import Archive, storescp, webhook
from tests.support.commands import dicom_errors, wait_for
from tests.support.phantoms import exam, retake


def deliveries(gateway, study_uid):
    return [
        delivery for revision in gateway.wait(study_uid)["revisions"] for delivery in revision["deliveries"]
    ]


def error(gateway, study_uid):
    return deliveries(gateway, study_uid)[0]["error"] or ""


def test_down_then_refusing_then_failing_then_warning(start):
    archive = Archive(sop_class=uid.CTImageStorage)
    gateway = start(destinations=[archive.address])
    study_uid = gateway.send(*exam().values())
    wait_for(lambda: "cannot reach" in error(gateway, study_uid))
    with archive:
        wait_for(lambda: "refuses Comprehensive SR" in error(gateway, study_uid))
    archive.sop_class, archive.status = uid.ComprehensiveSRStorage, 0xA700
    with archive:
        wait_for(lambda: "0xA700" in error(gateway, study_uid))
        archive.status = 0xB000
        wait_for(lambda: deliveries(gateway, study_uid)[0]["delivered_at"])
    assert len(archive.reports) > 1
    assert len({(report.SOPInstanceUID, report.SeriesInstanceUID) for report in archive.reports}) == 1


def test_a_destination_that_hangs_holds_up_no_other(start, archive):
    with socket.create_server(("127.0.0.1", 0)) as silent, webhook([500]) as (url, requests):
        hook = {"url": f"webhook+{url}", "token": "hook-token"}
        gateway = start(destinations=[f"SILENT@127.0.0.1:{silent.getsockname()[1]}", archive.address, hook])
        study_uid = gateway.send(*exam().values())
        report = archive.wait()
        wait_for(lambda: len(requests) == 2)
    for headers, body in requests:
        assert (headers["Idempotency-Key"], headers["Authorization"]) == (
            report.SOPInstanceUID,
            "Bearer hook-token",
        )
        assert body["breasts"] == gateway.study(study_uid)["breasts"]
    assert "SECRET" not in gateway.http.get("/metrics").text


def test_revisions_arrive_in_order(start):
    archive, images = Archive(), exam()
    gateway = start(destinations=[archive.address], longest_retry_seconds=2)
    study_uid = gateway.send(*images.values())
    wait_for(lambda: deliveries(gateway, study_uid)[0]["failures"] >= 3)
    gateway.send(retake(images["LCC"]))
    gateway.wait(study_uid, revision=2, state="reported")
    with archive:
        archive.wait(2)
    assert [report.InstanceNumber for report in archive.reports] == [1, 2]


def test_a_mistyped_destination_loses_no_report(tmp_path, engine, archive):
    with service.gateway(tmp_path, engine, destinations=[Archive().address]) as gateway:
        study = gateway.wait(gateway.send(*exam().values()))
    with service.gateway(tmp_path, engine, destinations=[archive.address]):
        assert archive.wait().SOPInstanceUID == study["revisions"][0]["report_uid"]


def test_heat_maps_go_as_a_valid_secondary_capture_and_cause_no_loop(start, tmp_path):
    with storescp(tmp_path / "pacs") as port:
        gateway = start(destinations=[f"PACS@127.0.0.1:{port}"], send_heat_maps=True)
        study_uid = gateway.send(*exam("R").values())
        wait_for(lambda: deliveries(gateway, study_uid)[0]["delivered_at"])
    (path,) = (tmp_path / "pacs").glob("SC*")
    capture = dcmread(path)
    assert dicom_errors(path) == [] and (capture.StudyInstanceUID, capture.PatientID) == (
        study_uid,
        "SECRET-ID",
    )
    redness = capture.pixel_array[..., 0].astype(int) - capture.pixel_array[..., 2]
    assert redness[:, : capture.Columns // 2].max() > 100 > redness[:, capture.Columns // 2 :].max()
    gateway.send(capture)
    assert len(gateway.files()) == 4
