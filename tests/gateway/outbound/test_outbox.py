import socket

from pydicom import dcmread, uid

from tests.support import service
from tests.support.archives import Archive, storescp, webhook
from tests.support.commands import dicom_errors, wait_for
from tests.support.engines import Faulty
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
    statuses = iter([500, 200])
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        webhook(lambda _: next(statuses)) as (url, requests),
    ):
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


def test_a_report_that_has_been_replaced_is_not_sent_and_blocks_nothing(start):
    archive, images = Archive(), exam()
    gateway = start(destinations=[archive.address], retention_hours=0)
    study_uid = gateway.send(*images.values())
    wait_for(lambda: error(gateway, study_uid))
    gateway.send(retake(images["LCC"]))
    gateway.wait(study_uid, revision=2, state="reported")
    with archive:
        gateway.wait(study_uid, images_removed=True)
    assert [report.InstanceNumber for report in archive.reports] == [2]
    assert error(gateway, study_uid) == "replaced by revision 2"


def test_a_demo_report_left_waiting_does_not_reach_a_real_destination(tmp_path, engine, archive):
    with service.gateway(tmp_path, engine, destinations=[Archive().address]) as gateway:
        gateway.wait(gateway.send(*exam().values()))
    real = Faulty(engine)
    real.cards = {model: card.model_copy(update={"demo": False}) for model, card in engine.cards.items()}
    real._run = lambda card, views: engine.infer(engine.cards[card.model], views)
    with service.gateway(tmp_path, real, destinations=[archive.address], allow_demo_model=False) as gateway:
        study_uid = gateway.send(*exam().values())
        assert archive.wait().StudyInstanceUID == study_uid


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
