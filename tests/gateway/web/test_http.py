import csv
import io
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fourview_gateway.peers.stow import stow_request
from tests.support.commands import wait_for
from tests.support.phantoms import changed, exam, save

TOKEN = "a-token-of-some-length"


def stow(gateway, files, path="/dicom-web/studies", cut=0):
    body = (
        b"".join(b"--edge\r\nContent-Type: application/dicom\r\n\r\n" + file + b"\r\n" for file in files)
        + b"--edge--"
    )
    headers = {"Content-Type": 'multipart/related; type="application/dicom"; boundary="edge"'}
    return gateway.http.post(path, content=body[: len(body) - cut], headers=headers)


def test_stow(gateway, tmp_path):
    images = list(exam("L").values())
    files = [path.read_bytes() for path in save(images, tmp_path)]
    assert stow(gateway, files[:1], cut=1000).status_code == 400
    assert stow(gateway, files, "/dicom-web/studies/9.9").status_code == 409
    assert gateway.http.post("/dicom-web/studies", content=files[0]).status_code == 415
    assert not gateway.files()

    response = stow(gateway, [*files, b"not DICOM"])
    assert response.status_code == 202
    assert [len(response.json()[tag]["Value"]) for tag in ("00081199", "00081198")] == [4, 1]
    assert gateway.wait(images[0].StudyInstanceUID)["breasts"]["L"]["flagged"]
    headers, body = stow_request(files[0])
    assert gateway.http.post("/dicom-web/studies", headers=headers, content=body).status_code == 200


def test_list_search_sort_export_and_delete(gateway):
    plain = gateway.send(*(changed(image, AccessionNumber="A77") for image in exam().values()))
    lesion = gateway.send(*(changed(image, PatientName="=cmd()^Eve") for image in exam("L", 5001).values()))
    newest = gateway.send(exam()["LCC"])
    for study_uid in (plain, lesion, newest):
        gateway.wait(study_uid)

    def listed(**search):
        return [study["study_uid"] for study in gateway.http.get("/api/studies", params=search).json()]

    assert listed() == [newest, lesion, plain]
    assert listed(limit=1, offset=1) == listed(q="=CMD") == [lesion]
    assert listed(sort="score") == [lesion, plain, newest]
    assert (listed(q="a7"), listed(q="%"), listed(state="set_aside")) == ([plain], [], [])
    assert gateway.http.get("/api/studies?limit=0").status_code == 422

    assert "Eve" not in gateway.http.get("/api/studies.csv").text
    rows = list(csv.DictReader(io.StringIO(gateway.http.get("/api/studies.csv?names=true").text)))
    assert (len(rows), rows[1]["patient_name"], rows[1]["L_flagged"]) == (3, "'=cmd()^Eve", "True")

    assert gateway.http.delete(f"/api/studies/{lesion}").status_code == 204
    assert gateway.http.get(f"/api/studies/{lesion}").status_code == 404
    assert len(gateway.files()) == 5


def test_the_audit_record(gateway, archive):
    study_uid = gateway.wait(gateway.send(*exam().values()))["study_uid"]

    def events():
        return [
            (e["action"], e["actor"])
            for e in gateway.http.get("/api/audit", params={"study_uid": study_uid}).json()
        ]

    wait_for(lambda: ("sent", archive.address) in events())
    assert events().count(("received", "MODALITY@127.0.0.1")) == 4
    assert {("scored", "gateway"), ("viewed", "http@127.0.0.1")} < set(events())


def test_metrics(gateway):
    study_uid = gateway.wait(gateway.send(*exam().values()))["study_uid"]
    text = gateway.http.get("/metrics").text
    samples = {
        (s.name, *s.labels.values()): s.value for f in text_string_to_metric_families(text) for s in f.samples
    }
    assert samples["fourview_objects_total", "stored"] == 4
    assert samples["fourview_results_total", "scored"] == samples["fourview_engine_up",] == 1
    assert samples["fourview_score_count", "fvnet"] == 2
    assert study_uid not in text and "SECRET" not in text


def test_a_foreign_host_name_and_cross_site_requests_are_refused(gateway):
    assert gateway.http.get("/api/studies", headers={"Host": "rebound.example"}).status_code == 400
    assert gateway.http.get("/api/studies", headers={"Host": "localhost:1"}).status_code == 200
    for headers in ({"Origin": "http://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert gateway.http.post("/api/studies/1/rescore", headers=headers).status_code == 403
    assert (
        gateway.http.post("/api/studies/1/rescore", headers={"Origin": gateway.settings.http_url}).status_code
        == 404
    )


@pytest.mark.parametrize("path", ["/api/studies", "/metrics", "/openapi.json"])
def test_the_token(start, path):
    gateway = start(http_token=TOKEN)
    assert gateway.http.get(path).status_code == 401
    assert gateway.http.get(path, headers={"Authorization": f"Bearer {TOKEN}x"}).status_code == 401
    assert gateway.http.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert gateway.http.get(path, auth=httpx.BasicAuth("anyone", TOKEN)).status_code == 200
    assert gateway.http.get("/healthz").status_code == gateway.http.get("/readyz").status_code == 200


def test_an_upload_that_stalls_is_dropped(start):
    gateway = start(network_seconds=0.5)
    headers = 'Host: localhost\r\nContent-Length: 9999999\r\nContent-Type: multipart/related; boundary="b"'
    with socket.create_connection(("127.0.0.1", gateway.settings.http_port), 30) as connection:
        connection.sendall(
            f"POST /dicom-web/studies HTTP/1.1\r\n{headers}\r\n\r\n--b\r\nA: b\r\n\r\n".encode()
            + bytes(2**21)
        )
        assert b" 408 " in connection.recv(100)
    assert not gateway.files()
