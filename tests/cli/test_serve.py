"""`fourview serve`, with the real Triton."""

import json
import re
import signal

import numpy as np
import psutil
import pytest

from fourview.dicom.describe import describe
from fourview.models.parity import drift
from fourview.models.scoring import prepare_for
from fourview.types import View
from fourview_training.fitting.predict import run_network
from fourview_training.runs import Run
from tests.support.archives import storescp
from tests.support.commands import dicom_errors, fourview, json_lines, run, wait_for
from tests.support.phantoms import exam
from tests.support.ports import free_port
from tests.support.samples import real_exams, wrap_exam
from tests.support.service import Service


def check_real_exams(run_folder, repository, folder, engine, loader):
    """From storescu to storescp. Returns the served logits and their drift from PyTorch."""
    uids = {name: wrap_exam(pictures, folder / "exams" / name) for name, pictures in real_exams().items()}
    with (
        storescp(folder / "reports") as port,
        Service(
            folder, repository, destinations=[f"PACS@127.0.0.1:{port}"], incomplete_seconds=300
        ) as service,
    ):
        run("storescu", "+sd", "+r", "127.0.0.1", service.settings.dicom_port, folder / "exams")
        for uid in uids.values():
            wait_for(lambda uid=uid: service.wait(uid)["revisions"][0]["deliveries"][0]["delivered_at"])
        served = {uid: service.study(uid) for uid in uids.values()}
        remote = json_lines(
            "score", folder / "exams", "--engine", f"grpc://127.0.0.1:{service.settings.triton_grpc_port}"
        )

    for result in remote + json_lines("score", folder / "exams", "--repository", repository):
        assert result["breasts"] == served[result["study_uid"]]["breasts"]
    for study in served.values():
        (report,) = (folder / "reports").glob(f"*{study['revisions'][0]['report_uid']}")
        assert dicom_errors(report) == []
        read = re.findall(r'"(Left|Right)".*?"Model score"\)="([^"]+)"', run("dsrdump", report).stdout, re.S)
        assert {side[0]: float(score) for side, score in read} == {
            s: b["score"] for s, b in study["breasts"].items()
        }

    logits = np.array([[study["breasts"][side]["logit"] for side in "LR"] for study in served.values()])
    network, reference = Run.load(run_folder).network(), []
    for name, uid in uids.items():
        prepared = prepare_for(
            uid, [describe(path) for path in (folder / "exams" / name).iterdir()], engine.cards, loader
        )
        reference.append(run_network(network, prepared.batch(list(View)))[0][0])
    return logits, drift(logits, np.array(reference))


def test_real_exams_come_back_as_valid_reports(demo, demo_repository, tmp_path, demo_engine, loader):
    logits, moved = check_real_exams(demo / "runs/fvnet", demo_repository, tmp_path, demo_engine, loader)
    assert moved <= 1
    assert len(np.unique(logits)) == 34 and logits.std() > 0.2


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_serve(repository, tmp_path, number):
    with Service(tmp_path, repository) as service:
        processes = service.descendants()
        assert len(service.descendants("triton")) == 4
        assert service.stop(number) == (0 if number == signal.SIGTERM else -number)
    wait_for(lambda: all(map(is_gone, processes)))


def test_a_triton_that_dies_or_only_says_that_it_is_ready_is_replaced(repository, tmp_path):
    with Service(tmp_path, repository, log_format="json") as service:
        for victim in ("triton_python", "tritonserver"):
            for process in service.descendants(victim):
                process.kill()
            study = service.wait(service.send(*exam("L").values()))
            assert (study["revision"], study["breasts"]["L"]["flagged"]) == (1, True)
        assert service.is_ready()
        listening = {
            c.laddr.ip
            for p in service.descendants("tritonserver")
            for c in p.net_connections()
            if c.status == "LISTEN"
        }
        assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
    log = service.log.read_text()
    assert any("starting it again" in json.loads(line)["message"] for line in log.splitlines())
    assert "SECRET" not in log and study["study_uid"] not in log


def test_a_demo_model_is_not_delivered_unless_allowed(repository, tmp_path):
    options = [
        "--repository",
        repository,
        "--state",
        tmp_path,
        "--destination",
        f"PACS@127.0.0.1:{free_port()}",
    ]
    assert "--allow-demo-model" in fourview("serve", *options, fails=True).stderr


def test_doctor(repository, tmp_path):
    with storescp(tmp_path / "reports") as port:
        options = ["--repository", repository, "--state", tmp_path, "--allow-demo-model"]
        up, down = f"UP@127.0.0.1:{port}", f"DOWN@127.0.0.1:{free_port()}"
        lines = fourview(
            "doctor", *options, "--destination", up, "--destination", down, fails=True
        ).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["ok"] * 6 + ["FAIL", "To"]
    assert down in lines[6]
