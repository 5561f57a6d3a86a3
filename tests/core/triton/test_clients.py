"""Stock Triton clients, and the examples in docs/examples."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from PIL import Image
from tritonclient.utils import InferenceServerException

from fourview.models.scoring import sigmoid
from tests.support import service
from tests.support.commands import fourview, json_lines
from tests.support.forms import write_form
from tests.support.phantoms import exam, save

EXAMPLES = Path(__file__).parents[3] / "docs/examples"


@pytest.fixture(scope="module")
def triton(repository):
    with service.triton(repository) as process:
        yield process


@pytest.fixture(scope="module")
def study(tmp_path_factory, repository):
    """Its files, its previews, and what `fourview score` says of it and of its left breast alone."""
    folder = tmp_path_factory.mktemp("study")
    files = [write_form("jpeg-ls", image, folder / view) for view, image in exam("L").items()]
    (seen,) = json_lines("inspect", *files, "--repository", repository, "--preview", folder / "previews")
    whole, left = (json_lines("score", *part, "--repository", repository)[0] for part in (files, files[:2]))
    scores = {
        "fvnet": [whole["breasts"][side]["score"] for side in "LR"],
        "dualview": [left["breasts"]["L"]["score"]],
    }
    return files, [images[0]["preview"] for images in seen["views"].values()], whole, scores


@pytest.fixture(params=["http", "grpc"])
def infer(request, triton):
    library = getattr(tritonclient, request.param)

    def infer(model, values):
        name, kind, output = ("dicom", "BYTES", "result") if model == "study" else ("views", "UINT8", "logit")
        tensor = library.InferInput(name, values.shape, kind).set_data_from_numpy(values)
        with library.InferenceServerClient(f"127.0.0.1:{getattr(triton, request.param)}") as client:
            return client.infer(model, [tensor]).as_numpy(output)

    return infer


def as_bytes(*files):
    return np.array([file if isinstance(file, bytes) else file.read_bytes() for file in files], object)


def test_each_model_gives_the_scores_of_fourview_score(infer, study):
    files, previews, whole, scores = study
    views = np.array([[np.asarray(Image.open(path)) for path in previews]] * 3)
    assert sigmoid(infer("fvnet", views))[2] == pytest.approx(scores["fvnet"], abs=1e-5)
    assert sigmoid(infer("dualview", views[:1, :2]))[0] == pytest.approx(scores["dualview"], abs=1e-5)
    result = json.loads(infer("study", as_bytes(*files, b"stray"))[0])
    assert result["breasts"] == whole["breasts"] and result["skipped"][0]["reason"] == "not a DICOM file"


def test_bad_requests_get_clear_errors_and_the_server_stays_up(infer, study, tmp_path):
    files = study[0]
    for model, values, message in (
        ("fvnet", np.zeros((1, 4, 8, 8), np.uint8), "unexpected shape"),
        ("study", as_bytes(b"junk"), "not a DICOM file"),
        ("study", as_bytes(files[0], *save([exam()["LCC"]], tmp_path)), "these are of 2"),
        ("study", as_bytes(*[b"x"] * 300), "1 to 256 files"),
    ):
        with pytest.raises(InferenceServerException, match=message):
            infer(model, values)
    result = json.loads(infer("study", as_bytes(files[0].read_bytes()[:9000], *files[1:]))[0])
    assert result["status"] == "partial"


def test_the_examples(triton, study):
    files, previews, whole, scores = study

    def output(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    over_grpc = output(sys.executable, EXAMPLES / "study_grpc.py", f"127.0.0.1:{triton.grpc}", *files)
    over_curl = json.loads(output("sh", EXAMPLES / "study_curl.sh", f"127.0.0.1:{triton.http}", *files))
    assert (
        json.loads(over_grpc)["breasts"]
        == json.loads(over_curl["outputs"][0]["data"][0])["breasts"]
        == whole["breasts"]
    )
    over_http = output(
        sys.executable, EXAMPLES / "views_http.py", f"127.0.0.1:{triton.http}", "fvnet", *previews
    )
    assert list(map(float, over_http.split())) == pytest.approx(scores["fvnet"], abs=1e-5)


def test_targets_are_gated_and_timed(repository):
    lines = fourview("targets", "--repository", repository, "--rounds", 1).stdout.splitlines()
    assert [line.partition(";")[0] for line in lines] == [
        f"{m} version 1 as onnx passes" for m in ("dualview", "fvnet")
    ]


def test_the_wheels_triton_stays_on_loopback(repository):
    assert (
        "stays on 127.0.0.1"
        in fourview("triton", "--repository", repository, "--host", "127.0.0.2", fails=True).stderr
    )
