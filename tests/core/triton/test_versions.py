import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from fourview.triton.client import TritonEngine
from tests.support import service as services
from tests.support.commands import fourview, wait_for
from tests.support.phantoms import exam
from tests.support.service import Service
from tests.support.versions import add_version


@pytest.mark.parametrize("engine", ["triton", "in-process"])
def test_swap_bad_version_and_rollback_under_load(repository, tmp_path, engine):
    models, studies, stop = shutil.copytree(repository, tmp_path / "models"), [], threading.Event()

    def send():
        while not stop.wait(0.05):
            studies.append(service.wait(service.send(*exam("L").values()), status="scored"))

    def serving(version):
        since = len(studies)
        wait_for(
            lambda: sender.done() or version in [s["breasts"]["L"]["model_version"] for s in studies[since:]],
            120,
        )

    with (
        Service(tmp_path, models, engine=engine, incomplete_seconds=300) as service,
        ThreadPoolExecutor() as threads,
    ):
        sender = threads.submit(send)
        try:
            serving("1")
            add_version(models)
            serving("2")
            add_version(models, broken=True)
            wait_for(lambda: "keeping the version in service" in service.log.read_text(), 120)
            serving("2")
            assert (
                "version 1 is active"
                in fourview("rollback", "fvnet", "--repository", models, "--to", 1).stdout
            )
            serving("1")
        finally:
            stop.set()
        sender.result()
    assert not re.search(r"study \d+ fails|starting it again", service.log.read_text())
    # The versions differ in preprocessing alone, so a mixed-up pair would show as a third outcome.
    outcomes = {(study["breasts"]["L"]["model_version"], study["breasts"]["L"]["logit"]) for study in studies}
    assert (
        sorted(version for version, _ in outcomes) == ["1", "2"]
        and len({logit for _, logit in outcomes}) == 2
    )


def test_rollback_names_what_there_is(repository):
    assert (
        "no earlier version; it has 1"
        in fourview("rollback", "fvnet", "--repository", repository, fails=True).stderr
    )


def test_work_is_spread_over_two_tritons_and_survives_losing_one(repository, tmp_path):
    def answered(triton):
        text = httpx.get(f"http://127.0.0.1:{triton.metrics}/metrics", trust_env=False).text
        return int(re.search(r'nv_inference_request_success\{model="fvnet".* (\d+)', text)[1])

    def score(count):
        return [gateway.wait(gateway.send(*exam().values()), status="scored") for _ in range(count)]

    with services.triton(repository) as first, services.triton(repository) as second:
        engine = TritonEngine([f"127.0.0.1:{triton.grpc}" for triton in (first, second)], deadline=3)
        with services.gateway(tmp_path, engine, incomplete_seconds=300) as gateway:
            before = [answered(first), answered(second)]
            score(6)
            assert answered(first) >= before[0] + 2 and answered(second) >= before[1] + 2
            (hung,) = [
                p for p in psutil.Process(first.pid).children(recursive=True) if p.name() == "tritonserver"
            ]
            hung.suspend()
            score(3)
            first.kill()
            score(3)
            assert gateway.http.get("/readyz").is_success
