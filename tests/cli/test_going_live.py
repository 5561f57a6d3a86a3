"""The commands of docs/going-live.md, run as they are written."""

import os
import re
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import onnx
from pydicom import dcmread

from fourview_training.data.mammogram import Visit, mammogram
from fourview_training.data.phantoms import draw_exam
from tests.support.archives import storescp
from tests.support.commands import FOURVIEW, dicom_errors, is_listening, peer, wait_for
from tests.support.fixed_model import detector
from tests.support.phantoms import changed, save
from tests.support.ports import free_port
from tests.support.service import PORTS

GUIDE = Path(__file__).parents[2] / "docs/going-live.md"
EXAMS, CANCERS = 420, 20  # the fewest that give a probability of cancer
CARD = """
name = "mine"
onnx = "mine.onnx"
takes = "breast"
threshold = 0.5
input.std = 0.00392156862745098
output.name = "logit"
preprocessing = {height = 96, width = 64, clahe_clip = 0, percentiles = [0, 100]}
"""


def write_site(folder):
    model = detector(2, 96, 64)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(model, folder / "mine.onnx")
    (folder / "mine.toml").write_text(CARD)

    registry = ["MRN,Side,Date of diagnosis"]
    studies = [("archive", "LR"[n % 2] if n < CANCERS else "", 2024) for n in range(EXAMS)]
    for seed, (place, lesion, year) in enumerate([*studies, ("monday", "", 2026), ("tuesday", "L", 2026)]):
        visit = Visit(f"P{seed}")
        images = [mammogram(each.pixels, each.view, visit) for each in draw_exam(seed, lesion, (160, 130))]
        save([changed(image, StudyDate=f"{year}0303") for image in images], folder / place)
        if lesion:
            registry.append(f"{visit.patient_id},{lesion},23/04/{year}")
    (folder / "registry.csv").write_text("\n".join(registry))


def steps(guide):
    """Return each block of commands, with the lines that it is said to print."""
    found = re.findall(r"```sh\n(.*?)```(?:\s*```text\n(.*?)```)?", guide, re.S)
    return [
        (commands, [line for line in printed.splitlines() if line != "..."]) for commands, printed in found
    ]


def is_printed(line, output):
    """Return whether the output has the line. Spacing and fractions may differ between machines."""
    line, output = (" ".join(re.sub(r"\d+\.\d+", "#", text).split()) for text in (line, output))
    return line in output


@contextmanager
def serving(command, http, **options):
    with subprocess.Popen(["sh", "-c", f"exec {command}"], **options) as process:
        try:
            wait_for(lambda: process.poll() is not None or is_listening(http.base_url.port), 180)
            wait_for(lambda: http.get("/readyz").is_success, 180)
            yield
        finally:
            process.terminate()


def is_idle(http):
    states = {study["state"] for study in http.get("/api/studies").json()}
    return states == {"reported"} and not any(each["waiting"] for each in http.get("/api/shadow").json())


def test_the_guide_leads_to_a_probability_of_cancer_in_the_pacs(tmp_path):
    write_site(tmp_path)
    ports = {name: str(free_port()) for name in PORTS}
    settings = ports | {"quiet_seconds": "0.3", "min_free_mb": "10"}
    env = os.environ | {f"FOURVIEW_{name.upper()}": value for name, value in settings.items()}
    path = (Path(peer("storescu")).parent, Path(FOURVIEW).parent, env["PATH"])
    options = {"cwd": tmp_path, "env": env | {"PATH": ":".join(map(str, path))}}
    with (
        storescp(tmp_path / "pacs") as pacs_port,
        httpx.Client(base_url=f"http://127.0.0.1:{ports['http_port']}", trust_env=False) as http,
        ExitStack() as gateway,
    ):
        own = {
            "8080": ports["http_port"],
            "11112": ports["dicom_port"],
            "192.0.2.7:104": f"127.0.0.1:{pacs_port}",
        }
        guide = re.sub("|".join(map(re.escape, own)), lambda found: own[found[0]], GUIDE.read_text())
        exports = ""
        for commands, lines in steps(guide):
            if commands.startswith("fourview serve"):
                gateway.close()
                gateway.enter_context(serving(commands, http, **options))
                if "--destination" not in commands:
                    wait_for(lambda: http.get("/api/status").json()["shadows"], 180)
                continue
            done = subprocess.run(
                ["sh", "-ec", exports + commands], capture_output=True, text=True, **options
            )
            output = done.stdout + done.stderr
            assert done.returncode == 0 and all(is_printed(line, output) for line in lines), output
            exports += "".join(re.findall(r"^export .*\n", commands, re.M))
            if commands.startswith("storescu"):
                wait_for(lambda: is_idle(http))
        wait_for(lambda: any((tmp_path / "pacs").iterdir()))

    (report,) = (tmp_path / "pacs").iterdir()
    assert dicom_errors(report) == [] and str(dcmread(report)).count("111047") == 2
    assert "mine version 2" in (tmp_path / "report.html").read_text()
