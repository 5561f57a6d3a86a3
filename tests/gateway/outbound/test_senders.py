import contextlib
import io
import json
import socket
import struct
import threading

import pytest
from pydicom import uid
from pynetdicom import AE, build_context, evt

from fourview.errors import FourviewError
from fourview_gateway.outbound.senders import Parcel, make_sender
from fourview_gateway.peers.addresses import Node
from fourview_gateway.peers.association import PeerDownError, associate
from fourview_gateway.settings import Settings
from tests.support.archives import Archive
from tests.support.phantoms import changed, exam
from tests.support.ports import free_port

STORED, FAILED, OTHER = "00081199", "00081198", "0008119A"
REPORT, CAPTURE = "1.2.3", "1.2.4"
WEB = ["stow+http://127.0.0.1:{}/dicom-web", "webhook+http://127.0.0.1:{}/hook"]


def dicom_file(sop_class, sop_uid):
    file = io.BytesIO()
    changed(exam()["LCC"], SOPClassUID=sop_class, SOPInstanceUID=sop_uid, PixelData=None).save_as(
        file, enforce_file_format=True
    )
    return file.getvalue()


FILES = dicom_file(uid.ComprehensiveSRStorage, REPORT), dicom_file(uid.SecondaryCaptureImageStorage, CAPTURE)


def outcome(address, files=1, seconds=30):
    """Deliver one parcel, and return "delivered", "failed" (this report alone) or "down"."""
    settings = Settings(destinations=[address], network_seconds=seconds)
    try:
        make_sender(settings.destinations[0], settings).send(Parcel(REPORT, FILES[:files], "{}"))
    except PeerDownError:
        return "down"
    except FourviewError:
        return "failed"
    return "delivered"


@contextlib.contextmanager
def web_server(*pieces, pause=0):
    """Answer each request with these pieces. Yields the port, the requests, and whether an answer ended."""
    requests, finished, stopping = [], threading.Event(), threading.Event()

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with server.accept()[0] as connection, connection.makefile("rb") as stream:
                    headers = dict(
                        line.lower().partition(b":")[::2] for line in iter(stream.readline, b"\r\n")
                    )
                    requests.append(stream.read(int(headers[b"content-length"])))
                    for piece in pieces:
                        stopping.wait(pause)
                        connection.sendall(piece)
                    finished.set()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1], requests, finished
        stopping.set()
        server.shutdown(socket.SHUT_RDWR)


def answer(status, body=b""):
    return f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def as_json(sequences):
    return json.dumps(
        {
            tag: {"vr": "SQ", "Value": [{inner: {"Value": [v]} for inner, v in i.items()} for i in items]}
            for tag, items in sequences.items()
        }
    ).encode()


def as_xml(sequences):
    def element(tag, content):
        return f'<DicomAttribute tag="{tag}">{content}</DicomAttribute>'

    def item(values):
        return f"<Item>{''.join(element(tag, f'<Value>{v}</Value>') for tag, v in values.items())}</Item>"

    content = "".join(element(tag, "".join(map(item, items))) for tag, items in sequences.items())
    namespace = "http://dicom.nema.org/PS3.19/models/NativeDICOM"
    return f'<?xml version="1.0"?><NativeDicomModel xmlns="{namespace}">{content}</NativeDicomModel>'.encode()


def listed(sop_uid, reason=None):
    return {"00081155": sop_uid} | ({"00081197": reason} if reason else {})


@pytest.mark.parametrize("write", [as_json, as_xml])
@pytest.mark.parametrize(
    ("status", "sequences", "files", "expected"),
    [
        (200, {STORED: [listed(REPORT)], FAILED: []}, 1, "delivered"),
        (202, {STORED: [listed(REPORT) | {"00081196": 0xB000}]}, 1, "delivered"),
        (202, {OTHER: [{"00081197": 0x0110}]}, 1, "failed"),
        (202, {FAILED: [listed(REPORT, 0xA700)]}, 1, "failed"),
        (200, {FAILED: [listed(REPORT, 0xA700)]}, 1, "failed"),
        (202, {STORED: [listed(REPORT), listed(CAPTURE)]}, 2, "delivered"),
        (202, {STORED: [listed(REPORT)], FAILED: [listed(CAPTURE, 0x0122)]}, 2, "delivered"),
        (202, {STORED: [listed(REPORT)], FAILED: [listed(CAPTURE, 0xA700)]}, 2, "failed"),
        (202, {STORED: [listed(CAPTURE)], FAILED: [listed(REPORT, 0x0122)]}, 2, "failed"),
    ],
)
def test_a_stow_answer_means_the_same_in_json_and_xml(write, status, sequences, files, expected):
    with web_server(answer(status, write(sequences))) as (port, requests, _):
        assert outcome(WEB[0].format(port), files) == expected
    assert len(requests) == 1


@pytest.mark.parametrize("body", [b"", b"Accepted", b"[]", b"<html>", b'{"00081198": 5}'])
def test_a_202_that_names_nothing_is_believed_only_of_a_single_file(body):
    with web_server(answer(202, body)) as (port, requests, _):
        assert outcome(WEB[0].format(port), files=2) == "delivered"
    assert [[file in request for file in FILES] for request in requests] == [
        [True, True],
        [True, False],
        [False, True],
    ]


@pytest.mark.parametrize("address", WEB)
@pytest.mark.parametrize("reply", [*map(answer, [302, 409, 429, 502, 503]), b"", b"no HTTP\r\n\r\n"])
def test_an_http_failure_concerns_one_report_alone(address, reply):
    with web_server(reply) as (port, _, _):
        assert outcome(address.format(port)) == "failed"


@pytest.mark.parametrize("address", [*WEB, "PACS@127.0.0.1:{}"])
def test_a_closed_port_is_down(address):
    assert outcome(address.format(free_port())) == "down"


@pytest.mark.parametrize(
    ("address", "start", "expected"),
    [
        (WEB[0], b"HTTP/1.1 200 OK\r\nSlow: ", "failed"),
        (WEB[1], b"HTTP/1.1 200 OK\r\nSlow: ", "failed"),
        (WEB[0], b"HTTP/1.1 202 Accepted\r\n\r\n", "failed"),
        (WEB[1], b"HTTP/1.1 200 OK\r\n\r\n", "delivered"),  # a webhook's body says nothing
    ],
)
def test_a_trickled_http_answer_is_not_waited_out(address, start, expected):
    with web_server(start, *[b"x"] * 100, pause=0.1) as (port, _, finished):
        assert outcome(address.format(port), seconds=1) == expected
        assert not finished.is_set()


@pytest.mark.parametrize(("address", "expected"), list(zip(WEB, ["failed", "delivered"], strict=True)))
def test_a_huge_http_answer_is_not_read(address, expected):
    with web_server(b"HTTP/1.1 200 OK\r\n\r\n", *[bytes(2**20)] * 200) as (port, _, finished):
        assert outcome(address.format(port)) == expected
        assert not finished.is_set()


@contextlib.contextmanager
def raw_archive(event, pieces, pause):
    """Send these bytes when the event comes. Yields the address, and whether all of them were taken."""
    finished, stopping = threading.Event(), threading.Event()

    def send(event):
        with contextlib.suppress(OSError), event.assoc.dul.socket.socket.dup() as connection:
            for piece in pieces:
                stopping.wait(pause)
                connection.sendall(piece)
            finished.set()
        stopping.wait()
        return 0

    entity = AE()
    entity.add_supported_context(uid.ComprehensiveSRStorage)
    server = entity.start_server(("127.0.0.1", 0), False, evt_handlers=[(event, send)])
    yield f"PACS@127.0.0.1:{server.server_address[1]}", finished
    for association in server.active_associations:
        association.dul.kill_dul()
    stopping.set()
    server.shutdown()


@pytest.mark.parametrize(
    ("event", "pdu_type", "expected"), [(evt.EVT_REQUESTED, 2, "down"), (evt.EVT_C_STORE, 4, "failed")]
)
def test_a_trickled_dicom_answer_is_not_waited_out(event, pdu_type, expected):
    with raw_archive(event, [struct.pack(">BxI", pdu_type, 100), *[b"\0"] * 99], 0.1) as (address, finished):
        assert outcome(address, seconds=2) == expected
        assert not finished.is_set()


def test_a_huge_dicom_answer_is_not_read():
    fragment = struct.pack(">BxIIBB", 4, 2**16 + 6, 2**16 + 2, 1, 1) + bytes(2**16)
    with raw_archive(evt.EVT_C_STORE, [fragment] * 2000, 0) as (address, finished):
        assert outcome(address, seconds=10) == "failed"
        assert not finished.is_set()


@pytest.mark.parametrize(
    ("status", "expected"), [(0xB000, "delivered"), (0xA700, "failed"), (0xC000, "failed")]
)
def test_a_c_store_status_concerns_one_report_alone(archive, status, expected):
    archive.status = status
    assert outcome(archive.address, files=2) == expected  # this archive takes no heat maps
    assert [report.SOPInstanceUID for report in archive.reports] == [REPORT]


def test_an_archive_that_takes_no_reports_is_down():
    with Archive(sop_class=uid.SecondaryCaptureImageStorage) as archive:
        assert outcome(archive.address, files=2) == "down"
    assert not archive.reports


def test_the_polling_thread_never_takes_the_answer_to_a_request(archive):
    node = Node.parse(archive.address)
    with associate(node, Settings(), [build_context(uid.ComprehensiveSRStorage)]) as association:
        association.dimse.msg_queue.put(answer := (1, "an answer"))
        assert association.dimse.get_msg(block=False) == (None, None)
        assert association.dimse.get_msg(block=True) == answer
