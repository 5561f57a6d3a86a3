import contextlib
import io
import os
import socket
import struct
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from pydicom import uid
from pynetdicom import AE
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode
from pynetdicom.pdu import P_DATA_TF

from tests.support.commands import run, wait_for
from tests.support.engines import Faulty
from tests.support.forms import write_form
from tests.support.phantoms import changed, exam, retake, save

MG = uid.DigitalMammographyXRayImageStorageForPresentation


def fragments(image):
    """A C-STORE request, as the pieces that an association sends."""
    request, message = C_STORE(), C_STORE_RQ()
    request.MessageID, request.AffectedSOPClassUID, request.AffectedSOPInstanceUID = (
        1,
        MG,
        image.SOPInstanceUID,
    )
    request.DataSet = io.BytesIO(encode(image, False, True))
    message.primitive_to_message(request)
    return list(message.encode_msg(1, 16384))


def half_send(gateway, image):
    association, pieces = gateway.associate([image]), fragments(image)
    for piece in pieces[:5]:
        association.dul.send_pdu(piece)
    wait_for(gateway.services.spool.transfers)
    return association, pieces[5:]


def test_echo(gateway):
    assert run("echoscu", "-aec", "FOURVIEW", "127.0.0.1", gateway.settings.dicom_port).returncode == 0


def test_each_context_gets_the_senders_first_choice_but_never_a_lossy_one_by_preference(gateway):
    proposals = {
        (uid.JPEGLSLossless, uid.ExplicitVRLittleEndian): uid.JPEGLSLossless,
        (uid.ImplicitVRLittleEndian, uid.JPEGLSLossless): uid.ImplicitVRLittleEndian,
        (uid.JPEGBaseline8Bit, uid.MPEG2MPML, uid.JPEG2000Lossless): uid.JPEG2000Lossless,
        (uid.JPEG2000,): uid.JPEG2000,
    }
    entity = AE()
    for syntaxes in [*proposals, (uid.MPEG2MPML,)]:
        entity.add_requested_context(MG, list(syntaxes))
    association = entity.associate("127.0.0.1", gateway.settings.dicom_port)
    assert [context.transfer_syntax[0] for context in association.accepted_contexts] == list(
        proposals.values()
    )
    association.release()


@pytest.mark.parametrize(
    ("form", "flag"), [("jpeg-ls", "-xt"), ("jpeg-2000", "-xv"), ("deflated", "-xd"), ("big-endian", "-xb")]
)
def test_dcmtk_sends_without_transcoding(gateway, form, flag, tmp_path):
    images = exam("R")
    paths = [write_form(form, image, tmp_path / view) for view, image in images.items()]
    run("storescu", flag, "127.0.0.1", gateway.settings.dicom_port, *paths)
    assert gateway.wait(images["LCC"].StudyInstanceUID)["breasts"]["R"]["flagged"]


def test_a_transfer_in_progress_is_not_quiet(gateway, archive):
    images = exam()
    association, rest = half_send(gateway, retake(images["LCC"]))
    study_uid = gateway.wait(gateway.send(*images.values()), status="scored")["study_uid"]
    other = gateway.wait(gateway.send(*exam().values()))["study_uid"]
    assert archive.wait().StudyInstanceUID == other
    assert gateway.study(study_uid)["state"] == "scored"
    for piece in rest:
        association.dul.send_pdu(piece)
    assert archive.wait(2).InstanceNumber == gateway.study(study_uid)["revision"] == 2
    association.abort()


def test_probes_and_stalled_associations_leak_nothing_and_starve_nobody(start):
    gateway = start(network_seconds=3, max_associations=4)
    gateway.wait(gateway.send(*exam().values()))
    handles, threads = psutil.Process().num_fds(), psutil.Process().num_threads()
    openings = [
        b"",
        b"\x01",
        b"\x01\x00\x00\x00\x00\x50half",
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x01\x00\xff\xff\xff\xff",
    ]
    sockets = [socket.create_connection(("127.0.0.1", gateway.settings.dicom_port), 30) for _ in range(30)]
    for number, connection in enumerate(sockets):
        connection.sendall(openings[number % len(openings)])
    stalled, _ = half_send(gateway, exam()["LCC"])
    idle = gateway.associate([exam()["LCC"]])
    assert gateway.wait(gateway.send(*exam().values()))["status"] == "scored"

    for connection in sockets:
        with connection, contextlib.suppress(ConnectionResetError):
            while connection.recv(100):
                pass
    wait_for(lambda: not stalled.is_established and not idle.is_established)
    wait_for(lambda: len(gateway.files()) == 8 and not gateway.services.spool.transfers())
    wait_for(
        lambda: psutil.Process().num_fds() <= handles + 12 and psutil.Process().num_threads() <= threads + 4
    )


def test_an_answer_to_a_broken_association_kills_no_thread(start, monkeypatch):
    """The answer is queued just as the state machine has given the association up."""
    gateway, image, died = start(), exam()["LCC"], []
    monkeypatch.setattr(threading, "excepthook", died.append)
    for _ in range(3):
        association = gateway.associate([image])
        association.dul.kill_dul()
        association.dul.join()
        with association.dul.socket.socket as connection, contextlib.suppress(ConnectionError):
            connection.sendall(b"".join(P_DATA_TF(piece).encode() for piece in fragments(image)))
            connection.sendall(b"\x09\0\0\0\0\0" * 20_000)  # unknown PDUs, which keep it reading
            while connection.recv(100):
                pass
    assert gateway.wait(gateway.send(*exam().values()))["status"] == "scored"
    assert not died


def test_fifty_associations_at_once(gateway):
    studies = [list(exam().values()) for _ in range(50)]
    associations = [gateway.associate(images) for images in studies]
    assert all(association.is_established for association in associations)

    def send(association, images):
        statuses = {association.send_c_store(image).Status for image in images}
        association.release()
        return statuses

    with ThreadPoolExecutor(50) as threads:
        assert set.union(*threads.map(send, associations, studies)) == {0}
    assert {gateway.wait(images[0].StudyInstanceUID)["status"] for images in studies} == {"scored"}


def test_associations_past_the_limit_are_rejected_until_one_ends(start):
    gateway, image = start(max_associations=1), exam()["LCC"]
    first = gateway.associate([image])
    assert gateway.associate([image]).is_rejected
    first.release()
    wait_for(lambda: (second := gateway.associate([image])).is_established and not second.release())


def test_a_large_volume_is_not_held_in_memory(start, tmp_path):
    gateway = start()
    volume = changed(
        exam()["LCC"], SOPClassUID=uid.BreastTomosynthesisImageStorage, NumberOfFrames=2521, PixelData=None
    )
    (path,) = save([volume], tmp_path)
    size = 2521 * volume.Rows * volume.Columns * 2
    assert size > 2**30
    with path.open("ab") as file:
        file.write(struct.pack("<HH2s2xI", 0x7FE0, 0x10, b"OW", size))
        file.truncate(file.tell() + size)
    tracemalloc.start()
    run("storescu", "-R", "127.0.0.1", gateway.settings.dicom_port, path)
    study = gateway.wait(volume.StudyInstanceUID)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "tomosynthesis" in study["skipped"][0]["reason"] and peak < size / 10
    assert gateway.files()[0].stat().st_size > size
    gateway.files()[0].unlink()


def test_a_senders_text_never_becomes_a_path(gateway, archive, tmp_path):
    study_uid = "../../escape/1"
    images = [
        changed(image, StudyInstanceUID=study_uid, SOPInstanceUID=f"../{view}")
        for view, image in exam().items()
    ]
    gateway.send(*images)
    assert archive.wait().StudyInstanceUID == study_uid
    assert gateway.study("..%2F..%2Fescape%2F1")["status"] == "scored"
    assert not [
        path
        for path in tmp_path.parent.rglob("*")
        if path.name in ("escape", "LCC") and tmp_path in path.parents
    ]
    assert all(len(path.stem) == 32 for path in gateway.files())


def test_an_object_without_a_study_is_not_acknowledged(gateway):
    gateway.send(changed(exam()["LCC"], StudyInstanceUID=None), status=0xC000)
    assert not gateway.files()


def test_an_object_past_the_size_limit_is_refused(start):
    gateway = start(max_object_mb=1)
    gateway.send(changed(exam()["LCC"], PixelData=bytes(2**21)), status=0xC000)
    assert not gateway.files()


def test_a_nearly_full_disk_gets_out_of_resources(start):
    gateway = start(min_free_mb=10**9)
    gateway.send(exam()["LCC"], status=0xA700)
    assert not gateway.files() and not gateway.http.get("/api/status").json()["accepting"]


def test_an_overlong_queue_refuses_new_studies_until_it_drains(start, engine):
    faulty = Faulty(engine)
    faulty.down = True
    gateway, first, second = start(faulty, max_queue=1), exam().values(), exam().values()
    study_uid = gateway.send(*first)
    gateway.send(*second, status=0xA700)
    faulty.down = False
    gateway.wait(study_uid)
    assert gateway.wait(gateway.send(*second))["status"] == "scored"


def test_success_follows_fsync(gateway, monkeypatch):
    synced, fsync = [], os.fsync

    def slow_fsync(descriptor):
        time.sleep(0.2)
        fsync(descriptor)
        synced.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", slow_fsync)
    gateway.send(exam()["LCC"])
    assert synced == [gateway.files()[0].stat().st_ino, gateway.files()[0].parent.stat().st_ino]


def test_only_allowed_callers_may_send(start):
    gateway, image = (
        start(allowed_callers=["PACS@127.0.0.0/24", "*@127.0.0.9", "FAR@192.0.2.1"]),
        exam()["LCC"],
    )
    gateway.send(image, title="PACS")
    gateway.send(image, title="ANYONE", bind_address=("127.0.0.9", 0))
    assert gateway.associate([image], "FAR").is_rejected
    assert not gateway.associate([image], "PACS", bind_address=("127.0.1.1", 0)).is_established
