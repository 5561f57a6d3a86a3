import io
from pathlib import Path

import pytest
from pydicom import Dataset

from fourview.dicom.image import Image
from fourview_gateway.inbound.intake import Intake
from fourview_gateway.state.spool import RefusedError
from tests.support.phantoms import changed, exam

PART = b"--edge\r\nContent-Type: application/dicom\r\n\r\n"


def as_file(image):
    file = io.BytesIO()
    image.save_as(file, enforce_file_format=True)
    return file.getvalue()


def post(gateway, body, boundary="edge"):
    headers = {"Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}'}
    return gateway.http.post("/dicom-web/studies", content=body, headers=headers)


def test_a_body_cut_anywhere_before_its_closing_boundary_is_refused(start):
    gateway = start()
    first = PART + as_file(changed(exam()["LCC"], PixelData=None))
    rest = b"\r\n" + PART + b"more\r\n--edge--"
    assert {post(gateway, first + rest[:length]).status_code for length in range(len(rest))} == {400}
    assert not gateway.services.spool.transfers()
    assert post(gateway, first + rest).status_code == 202


@pytest.mark.parametrize(("length", "status"), [(70, 200), (5000, 400)])
def test_the_length_of_the_boundary(start, length, status):
    boundary = "b" * length
    body = f"--{boundary}\r\nA: b\r\n\r\n".encode() + as_file(exam()["LCC"]) + f"\r\n--{boundary}--".encode()
    assert post(start(), body, boundary).status_code == status


def test_a_failure_names_its_object_if_that_can_be_read(start, monkeypatch):
    gateway, named = start(), RefusedError("no\ud800")
    named.image = Image(Path(), sop_class="1.2", sop_uid="1.3")
    errors = iter([named, RefusedError("unreadable")])

    def refuse(_, transfer, *__):
        transfer.close(keep=False)
        raise next(errors)

    monkeypatch.setattr(Intake, "accept", refuse)
    response = post(gateway, (PART + b"any\r\n") * 2 + b"--edge--")
    first, second = Dataset.from_json(response.json()).FailedSOPSequence
    assert response.status_code == 409 and first.FailureReason == second.FailureReason == 0xC000
    assert (first.ReferencedSOPClassUID, first.ReferencedSOPInstanceUID) == ("1.2", "1.3")
    assert "ReferencedSOPInstanceUID" not in second
