"""The fault run: nothing acknowledged may be lost or wrong, whatever is killed, stopped, gone or full."""

import errno
import random
import resource
import signal
import subprocess
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import psutil
import pytest

from fourview_gateway.outbound.report import read_scores
from tests.support.archives import Archive
from tests.support.commands import is_listening, run, wait_for
from tests.support.phantoms import corrected, exam, rejection_note, retake, save
from tests.support.results import flagged, scores, used
from tests.support.service import Service


@dataclass
class Sent:
    """A study as the PACS has it in the end."""

    images: list
    lesions: str
    objects: int = 0
    correction: str = ""


def run_faults(repository, folder, faults, seed=0):
    """Returns what was counted. Every kind of fault comes once in each round."""
    chance, counts, stop, archive = random.Random(seed), Counter(), threading.Event(), Archive()
    with _small_disk(folder / "disk") as disk, archive, ThreadPoolExecutor(2) as threads:
        service = Service(
            folder, repository, state=disk / "state", destinations=[archive.address], min_free_mb=0
        )
        kinds = {
            "gateway killed": partial(_kill_gateway, service),
            "Triton killed": partial(_kill_triton, service, "tritonserver"),
            "backends killed": partial(_kill_triton, service, "triton_python"),
            "decoders killed": lambda: _signal(_decoders(service), signal.SIGKILL),
            "gateway stopped": lambda: _pause([psutil.Process(service.process.pid)], chance),
            "Triton stopped": lambda: _pause(service.descendants("triton"), chance),
            "decoders stopped": lambda: _pause(_decoders(service), chance),
            "no file handles": partial(_exhaust_handles, service, chance),
            "destination away": partial(_take_away, archive, chance),
            "disk full": partial(_fill, disk / "filler", service),
        }
        with service:
            senders = [
                threads.submit(_send_until, stop, service, folder / f"out{n}", random.Random(seed + n))
                for n in range(2)
            ]
            try:
                while (left := faults - counts.total()) > 0:
                    for name in chance.sample(list(kinds), min(left, len(kinds))):
                        time.sleep(chance.uniform(0.05, 1))
                        kinds[name]()
                        counts[name] += 1
            finally:
                stop.set()
            sent = [study for sender in senders for study in sender.result()]
            _verify(service, archive, sent)
    counts.update(f"studies with {study.correction}" for study in sent if study.correction)
    counts["studies"], counts["reports"] = len(sent), len({r.SOPInstanceUID for r in archive.reports})
    counts["reports sent twice"] = len(archive.reports) - counts["reports"]
    return dict(counts)


def _send_until(stop, service, folder, chance):
    """As a PACS does: an object goes again until it is acknowledged, and never after."""

    def send(study, objects):
        for path in save(objects, folder):
            while run(
                "storescu", "-R", "127.0.0.1", service.settings.dicom_port, path, check=False
            ).returncode:
                assert not stop.is_set() or is_listening(service.settings.dicom_port)
                time.sleep(0.2)
            path.unlink()
        study.objects += len(objects)

    sent = []
    while not stop.wait(chance.uniform(0, 1.5)):
        lesions = chance.choice(["", "L", "R"])
        sent.append(study := Sent(list(exam(lesions).values()), lesions))
        send(study, study.images)
        if change := chance.choice([None, None, _add_retake, _swap_sides, _merge, _reject]):
            time.sleep(chance.uniform(0, 2))
            send(study, change(study))
    return sent


def _add_retake(study):
    study.images = [*study.images, retake(study.images[0], study.lesions)]
    study.correction = "a retake"
    return study.images[-1:]


def _swap_sides(study):
    other = {"L": "R", "R": "L", "": ""}
    study.images = [
        corrected(image, mirrored=True, ImageLaterality=other[image.ImageLaterality], PatientOrientation=None)
        for image in study.images
    ]
    study.lesions, study.correction = other[study.lesions], "corrected sides"
    return study.images


def _merge(study):
    study.images, study.correction = [corrected(i, PatientID="MERGED") for i in study.images], "a merge"
    return study.images


def _reject(study):
    wrong, *rest = study.images
    study.images, study.correction = [retake(wrong, study.lesions), *rest], "a rejected image"
    return [rejection_note(wrong), study.images[0]]


def _kill_gateway(service):
    service.stop(signal.SIGKILL)
    service.start()


def _kill_triton(service, name):
    old = service.descendants("triton")
    _signal(service.descendants(name), signal.SIGKILL)
    wait_for(lambda: len(set(service.descendants("triton")) - set(old)) > 1 and service.is_ready(), 120)


def _decoders(service):
    """The gateway's own, which are its children."""
    found = []
    for child in psutil.Process(service.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if "fourview.pixels.isolation" in child.cmdline():
                found.append(child)
    return found


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _pause(processes, chance):
    _signal(processes, signal.SIGSTOP)
    time.sleep(chance.uniform(0.2, 3))
    _signal(processes, signal.SIGCONT)


def _exhaust_handles(service, chance):
    """Leaves the gateway anything from no new handle to a few."""
    gateway = psutil.Process(service.process.pid)
    soft, hard = gateway.rlimit(resource.RLIMIT_NOFILE)
    gateway.rlimit(resource.RLIMIT_NOFILE, (gateway.num_fds() + chance.randint(-8, 3), hard))
    time.sleep(chance.uniform(1, 3))
    gateway.rlimit(resource.RLIMIT_NOFILE, (soft, hard))


def _take_away(archive, chance):
    archive.stop()
    time.sleep(chance.uniform(1, 3))
    archive.start()


def _fill(filler, service):
    """To the last byte, until a sender has been refused."""

    def refusals():
        return service.http.get("/metrics").text.partition('fourview_objects_total{outcome="refused"}')[2][:9]

    before = refusals()
    with filler.open("wb", buffering=0) as file:
        while True:
            try:
                file.write(bytes(2**20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
                time.sleep(0.1)
                if refusals() != before:
                    break
    time.sleep(1)
    filler.unlink()


def _verify(service, archive, sent):
    for study in sent:
        wait_for(partial(_is_reported, service, study), 300)
    wait_for(lambda: not any(service.http.get("/api/status").json()["undelivered"].values()), 300)
    assert len(service.http.get("/api/studies.csv").text.splitlines()) - 1 == len(sent)
    assert len(service.files()) == sum(study.objects for study in sent)
    received = defaultdict(list)
    for report in archive.reports:
        received[report.StudyInstanceUID].append(report)
    for truth in sent:
        study, reports = service.study(uid := truth.images[0].StudyInstanceUID), received[uid]
        assert set().union(*used(study).values()) == {image.SOPInstanceUID for image in truth.images}
        assert (study["status"], flagged(study)) == ("scored", truth.lesions)
        issued = {(r["number"], r["report_uid"]) for r in study["revisions"] if r["report_uid"]}
        assert {(report.InstanceNumber, report.SOPInstanceUID) for report in reports} <= issued
        last = reports[-1]
        assert (last.InstanceNumber, last.PatientID) == (study["revision"], truth.images[0].PatientID)
        assert read_scores(last) == scores(study)


def _is_reported(service, study):
    return service.study(study.images[0].StudyInstanceUID)["state"] == "reported"


@contextmanager
def _small_disk(folder):
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4g", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("filling a disk needs the right to mount a tmpfs")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
