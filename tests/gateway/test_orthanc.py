"""With a real Orthanc, set up as docs/pacs.md says."""

from pathlib import Path

import pytest

from fourview_gateway.state.tables import Study
from tests.support.archives import orthanc
from tests.support.commands import fourview, wait_for
from tests.support.phantoms import changed, exam, save
from tests.support.ports import free_port


def upload(pacs, images, folder):
    for path in save(list(images), folder):
        answer = pacs.post("/instances", content=path.read_bytes()).raise_for_status().json()
    return answer["ParentStudy"]


def modalities(pacs, study):
    return sorted(
        series["MainDicomTags"]["Modality"] for series in pacs.get(f"/studies/{study}/series").json()
    )


def test_orthanc_routes_studies_and_files_each_report_in_its_study(start, tmp_path):
    port = free_port()
    gateway = start(destinations=[f"ORTHANC@127.0.0.1:{port}"], incomplete_seconds=300)
    route = (Path(__file__).parents[2] / "deploy/compose/route.lua").read_text()
    with orthanc(tmp_path, port, gateway.settings.dicom_port, route) as pacs:
        studies = [upload(pacs, exam(lesions).values(), tmp_path) for lesions in ("L", "")]
        wait_for(lambda: all(modalities(pacs, study) == ["MG", "SR"] for study in studies))
        wait_for(
            lambda: 'fourview_objects_total{outcome="duplicate"} 2.0' in gateway.http.get("/metrics").text
        )
        assert pacs.get("/statistics").json()["CountStudies"] == 2
    assert [study["revision"] for study in gateway.http.get("/api/studies").json()] == [1, 1]


def test_stow_to_and_from_orthanc(start, tmp_path):
    with orthanc(tmp_path, free_port(), 1) as pacs:
        gateway = start(destinations=[f"stow+{pacs.base_url}/dicom-web"])
        study = upload(pacs, exam().values(), tmp_path)
        pacs.put("/dicom-web/servers/fourview", json={"Url": f"{gateway.settings.http_url}/dicom-web/"})
        pacs.post("/dicom-web/servers/fourview/stow", json={"Resources": [study]}).raise_for_status()
        wait_for(lambda: modalities(pacs, study) == ["MG", "SR"])


@pytest.mark.parametrize("method", ["move", "get"])
def test_backfill(start, tmp_path, method):
    port, gateway = free_port(), start(incomplete_seconds=300)
    command = [
        "backfill",
        f"ORTHANC@127.0.0.1:{port}",
        "--http-port",
        gateway.settings.http_port,
        "--method",
        method,
    ]
    with orthanc(tmp_path, port, gateway.settings.dicom_port) as pacs:
        for day in "123":
            upload(
                pacs,
                [changed(i, StudyDate=f"2020010{day}", AccessionNumber=f"A{day}") for i in exam().values()],
                tmp_path,
            )
        assert (
            "Pulled 1 studies; 0 had" in fourview(*command, "--accession", "A1", "--accession", "A*").stdout
        )
        dates = ["--since", "2019-12-31", "--until", "2020-01-02", "--rate", 600]
        assert "Pulled 1 studies; 1 had" in fourview(*command, *dates).stdout
    studies = [gateway.wait(study["study_uid"]) for study in gateway.http.get("/api/studies").json()]
    assert [(study["accession"], study["status"]) for study in studies] == [
        ("A2", "scored"),
        ("A1", "scored"),
    ]
    with gateway.database.read() as session:
        assert all(study.backfill for study in session.query(Study))
