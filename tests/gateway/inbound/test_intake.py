from collections import Counter
from pathlib import Path

from pydicom import dcmread

from fourview.dicom import file
from fourview_gateway.peers.stow import stow_request
from tests.support.forms import write_form
from tests.support.phantoms import dose_report, exam, retake, save


def test_each_header_is_parsed_once_in_the_gateways_process(start, archive, monkeypatch, tmp_path):
    parsed, parse = Counter(), file.DicomFile.__init__

    def counted(self, path, *rest, **named):
        parsed[Path(path).name] += 1
        parse(self, path, *rest, **named)

    gateway, images = start(destinations=[archive.address], send_heat_maps=True), exam()
    compressed = dcmread(write_form("jpeg-ls", images.pop("LCC"), tmp_path / "compressed"))
    slow = save([retake(images["RCC"])], tmp_path)[0].read_bytes()
    monkeypatch.setattr(file.DicomFile, "__init__", counted)

    upload = gateway.services.spool.begin()  # the workers peek at it, to see whether the study is quiet
    upload.write(slow[:100_000])
    study_uid = gateway.send(compressed, *images.values(), dose_report(compressed))
    gateway.wait(study_uid, status="scored")
    upload.write(slow[100_000:])
    gateway.services.intake.accept(upload, "test")
    gateway.wait(study_uid, state="reported", revision=2)
    archive.wait()
    page = gateway.http.get(f"/studies/{study_uid}").text
    assert gateway.http.get(
        page.split('<figure><img src="')[1].split('"')[0].replace("&amp;", "&")
    ).is_success
    assert parsed == {path.name: 1 for path in gateway.files()} and len(parsed) == 6


def test_a_refused_part_of_an_upload_is_named_by_its_uids(gateway, tmp_path):
    image = exam()["LCC"]
    headers, body = stow_request(save([image], tmp_path)[0].read_bytes())
    answer = gateway.http.post("/dicom-web/studies/9.9", headers=headers, content=body).json()
    assert answer["00081198"]["Value"][0]["00081155"]["Value"] == [image.SOPInstanceUID]
