"""The fault run: nothing acknowledged may be lost, whatever is killed, gone or full."""

import errno
import random
import signal
import subprocess
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

from fourview_gateway.outbound.report import read_scores
from tests.support.archives import Archive
from tests.support.commands import is_listening, run, wait_for
from tests.support.phantoms import exam, retake, save
from tests.support.service import Service


def run_faults(repository, folder, kills, seed=0):
    chance, counts, stop, archive = random.Random(seed), Counter(), threading.Event(), Archive()
    with _small_disk(folder / "disk") as disk, archive, ThreadPoolExecutor(2) as threads:
        service = Service(
            folder, repository, state=disk / "state", destinations=[archive.address], min_free_mb=0
        )
        with service:
            senders = [
                threads.submit(_send_until, stop, service, folder / "out", random.Random(n)) for n in range(2)
            ]
            try:
                for number in range(kills):
                    time.sleep(chance.uniform(0.05, 1.5))
                    if number % 10 == 1:
                        archive.stop()
                        counts["destination away"] += 1
                    elif number % 10 == 3:
                        archive.start()
                    if number % 10 == 2:
                        _fill(disk / "filler", service)
                        counts["disk full"] += 1
                    counts[
                        _kill(service, ("gateway", "tritonserver", "gateway", "triton_python")[number % 4])
                    ] += 1
            finally:
                stop.set()
            sent = [study for sender in senders for study in sender.result()]
            counts["studies"], counts["revisions"] = len(sent), _verify(service, archive, sent)
    counts["reports sent twice"] = len(archive.reports) - len(
        {report.SOPInstanceUID for report in archive.reports}
    )
    return dict(counts)


def _send_until(stop, service, folder, chance):
    """As a PACS does: an image goes again until it is acknowledged, and never after."""
    sent = []
    while not stop.wait(chance.uniform(0, 1.5)):
        lesions = chance.choice(["", "L", "R"])
        images = list(exam(lesions).values())
        images += [retake(images[0], lesions)] * (chance.random() < 0.3)
        for number, path in enumerate(save(images, folder)):
            time.sleep(chance.uniform(0, 1) if number == 4 else 0)
            while run(
                "storescu", "-R", "127.0.0.1", service.settings.dicom_port, path, check=False
            ).returncode:
                assert not stop.is_set() or is_listening(service.settings.dicom_port)
                time.sleep(0.2)
            path.unlink()
        sent.append((images[0].StudyInstanceUID, {image.SOPInstanceUID for image in images}, lesions))
    return sent


def _kill(service, victim):
    if victim == "gateway":
        service.stop(signal.SIGKILL)
        service.start()
        return "gateway killed"
    old = service.descendants("triton")
    for process in service.descendants(victim):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: len(set(service.descendants("triton")) - set(old)) > 1 and service.is_ready(), 120)
    return f"{victim} killed"


def _fill(filler, service):
    """To the last byte, until a sender has been refused."""

    def refusals():
        return service.log.read_text().count("refused an object")

    before = refusals()
    with filler.open("wb", buffering=0) as file:
        while refusals() == before:
            try:
                file.write(bytes(2**20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
                time.sleep(0.02)
    time.sleep(1)
    filler.unlink()


def _verify(service, archive, sent):
    """Returns the number of revisions that were delivered."""
    wait_for(lambda: all(service.study(uid)["state"] == "reported" for uid, *_ in sent), 300)
    wait_for(lambda: not any(service.http.get("/api/status").json()["undelivered"].values()), 300)
    assert len(service.http.get("/api/studies.csv").text.splitlines()) - 1 == len(sent)
    assert len(service.files()) == sum(len(uids) for _, uids, _ in sent)
    received = defaultdict(list)
    for report in archive.reports:
        received[report.StudyInstanceUID].append(report)
    for uid, sop_uids, lesions in sent:
        study = service.study(uid)
        assert {image["sop_uid"] for images in study["views"].values() for image in images} == sop_uids
        assert "".join(side for side, breast in study["breasts"].items() if breast["flagged"]) == lesions
        issued = {(r["number"], r["report_uid"]) for r in study["revisions"] if r["report_uid"]}
        assert {(report.InstanceNumber, report.SOPInstanceUID) for report in received[uid]} <= issued
        assert received[uid][-1].InstanceNumber == study["revision"]
        assert read_scores(received[uid][-1]) == {
            side: breast["score"] for side, breast in study["breasts"].items()
        }
    return len({report.SOPInstanceUID for report in archive.reports})


@contextmanager
def _small_disk(folder):
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2g", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("filling a disk needs the right to mount a tmpfs")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
