"""Outside models give the scores of an independent PyTorch script, on the same DICOM files."""

import contextlib
import csv
import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest
import timm
import torch
import tritonclient.grpc as grpc
from torch import nn

from fourview.engines.in_process import InProcessEngine
from fourview.errors import FourviewError
from fourview.models.card import Card
from fourview.models.parity import drift
from fourview.models.repository import FP16_FILE, ONNX_FILE
from fourview.triton.activation import promote
from fourview.triton.client import TritonEngine
from fourview.triton.process import Ports, free_ports
from fourview.triton.supervisor import Triton
from fourview.triton.tensorrt_plans import cached_plan
from fourview.types import View
from fourview_export.fp16 import write_fp16
from fourview_export.outside.adding import add_outside_model
from tests.support import service
from tests.support.commands import fourview, json_lines, wait_for
from tests.support.phantoms import exam

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
WHOLE = {"crop": "none", "resize": "area", "clahe_clip": 0}


def read(path, size, points_left=False):
    """Return the whole image from 0 to 1, resized to (width, height)."""
    image = pydicom.dcmread(path)
    pixels = image.pixel_array / np.float32(2**image.BitsStored - 1)
    if (image.ImageLaterality == "R") != points_left:
        pixels = pixels[:, ::-1]
    return torch.from_numpy(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))[None, None]


def backbone():
    return nn.Sequential(
        nn.Conv2d(1, 4, 5, 2), nn.ReLU(), nn.Conv2d(4, 4, 3, 2), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    )


def spread(layer, inputs):
    """Scale the last layer so that its outputs differ between these inputs, as a trained one's would."""
    outputs = layer(inputs)
    layer.bias.copy_((layer.bias - outputs.mean(0)) * 0.5 / outputs.std(0))
    layer.weight.mul_(0.5 / outputs.std(0)[:, None])


class OneView(nn.Module):
    """A timm classifier with three channels and two classes, exported for a batch of one."""

    card = {  # noqa: RUF012
        "takes": "view",
        "combine": "mean",
        "input": IMAGENET,
        "output": {"kind": "softmax"},
        "preprocessing": WHOLE | {"height": 128, "width": 104, "normalise": "none"},
    }

    def __init__(self):
        super().__init__()
        self.body, self.last = timm.create_model("test_resnet", num_classes=0), nn.Linear(96, 2)

    def forward(self, image):
        return self.last(self.body(image)).view(1, 2)

    def calls(self, study):
        mean, std = (torch.tensor(IMAGENET[key])[:, None, None] for key in ("mean", "std"))
        return [[(read(study[view], (104, 128)) - mean) / std] for view in View]

    def scores(self, outputs):
        return [output.softmax(1)[0, 1].item() for output in outputs]


class TwoViews(nn.Module):
    """It takes MLO before CC, pointing left and standardised, and gives a probability."""

    card = {  # noqa: RUF012
        "takes": "breast",
        "output": {"kind": "probability"},
        "preprocessing": WHOLE | {"height": 128, "width": 104, "facing": "left", "normalise": "standardise"},
    }

    def __init__(self):
        super().__init__()
        self.body, self.last = backbone(), nn.Linear(32, 1)

    def forward(self, mlo, cc):
        return self.last(torch.cat([self.body(mlo), self.body(cc)], 1)).sigmoid()

    def calls(self, study):
        views = [[read(study[side + name], (104, 128), True) for name in ("MLO", "CC")] for side in "LR"]
        return [[(view - view.mean()) / view.std() for view in breast] for breast in views]

    def scores(self, outputs):
        return [output.item() for output in outputs for _ in range(2)]


class FourViews(nn.Module):
    """It takes 16-bit values, padded to a square, in an order of its own; and answers right before left."""

    order = ("LCC", "RCC", "LMLO", "RMLO")
    card = {  # noqa: RUF012
        "takes": "exam",
        "input": {"std": 1 / 65535, "views": order},
        "output": {"index": [1, 0]},
        "preprocessing": WHOLE | {"height": 128, "width": 128, "fit": "pad", "normalise": "none", "bits": 16},
    }

    def __init__(self):
        super().__init__()
        self.body, self.last = backbone(), nn.Linear(32, 1)

    def forward(self, views):
        lcc, rcc, lmlo, rmlo = (self.body(view / 20000) for view in views.split(1, dim=1))
        return torch.cat([self.last(torch.cat(pair, 1)) for pair in ((rcc, rmlo), (lcc, lmlo))], 1)

    def calls(self, study):
        views = torch.cat([read(study[view], (104, 128)) for view in self.order], 1)
        return [[nn.functional.pad(views, (0, 24)) * 65535]]

    def scores(self, outputs):
        return outputs[0][0, [1, 1, 0, 0]].sigmoid().tolist()


NETWORKS = {"one": OneView, "two": TwoViews, "four": FourViews}


def write_card(path, keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if not isinstance(value, dict)]
    for table, values in keys.items():
        if isinstance(values, dict):
            lines += [f"[{table}]", *(f"{key} = {json.dumps(value)}" for key, value in values.items())]
    path.write_text("\n".join(lines))
    return path


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Four studies, each as the path of each view."""
    found = []
    for number, lesions in enumerate(("", "L", "R", "LR")):
        folder = tmp_path_factory.mktemp("study")
        for view, image in exam(lesions, 5000 + number).items():
            image.save_as(folder / view, enforce_file_format=True)
        found.append({view: folder / view for view in View})
    return found


@pytest.fixture(scope="module")
@torch.no_grad()
def authors(studies, tmp_path_factory):
    """A folder with each network's graph, card and check sheet; and its logits for each study's breasts."""
    folder, logits = tmp_path_factory.mktemp("authors"), {}
    for name, kind in NETWORKS.items():
        torch.manual_seed(0)
        network, seen = kind().eval(), []
        calls = [network.calls(study) for study in studies]
        with network.last.register_forward_pre_hook(lambda _, inputs, seen=seen: seen.append(inputs[0])):
            [network(*call) for study in calls for call in study]
        spread(network.last, torch.cat(seen))
        scores = np.array([network.scores([network(*call) for call in study]) for study in calls])
        by_breast = scores.reshape(-1, 2, 2).mean(axis=2)
        logits[name] = np.log(by_breast / (1 - by_breast))

        free = None if kind is OneView else [{0: torch.export.Dim.DYNAMIC} for _ in calls[0][0]]
        example = tuple(torch.cat([given] * (2 if free else 1)) for given in calls[0][0])
        torch.onnx.export(network, example, folder / f"{name}.onnx", dynamic_shapes=free, verbose=False)
        write_card(folder / f"{name}.toml", {"name": name, "onnx": f"{name}.onnx", **kind.card})
        with (folder / f"{name}.csv").open("w") as file:
            paths = [path for study in studies for path in study.values()]
            csv.writer(file).writerows([("path", "score"), *zip(paths, scores.flat, strict=True)])
    return folder, logits


@pytest.fixture(scope="module")
def models(authors, tmp_path_factory):
    folder, repository = authors[0], tmp_path_factory.mktemp("models")
    for name in NETWORKS:
        add_outside_model(folder / f"{name}.toml", repository, check=folder / f"{name}.csv")
    return repository


def test_each_is_served_through_triton_with_the_authors_scores(authors, models, studies):
    def study_model(study):
        files = np.array([path.read_bytes() for path in study.values()], object)
        answer = client.infer("study", [grpc.InferInput("dicom", [4], "BYTES").set_data_from_numpy(files)])
        return json.loads(answer.as_numpy("result")[0])["breasts"]

    with (
        Triton(models, Ports(*free_ports(3))) as triton,
        grpc.InferenceServerClient(triton.address) as client,
        contextlib.closing(TritonEngine([triton.address])) as engine,
    ):
        for name in ("four", "two", "one"):
            promote(models, name, take_over=True)
            wait_for(lambda name=name: next(iter(engine.offered().live)) == name)
            breasts = [breast for study in studies for breast in study_model(study).values()]
            assert {breast["model"] for breast in breasts} == {name}
            assert drift(np.array([breast["logit"] for breast in breasts]), authors[1][name].ravel()) <= 1
    assert [Card.load(models / name / "1").max_batch for name in NETWORKS] == [1, 8, 8]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_graph_builds_as_a_tensorrt_plan(models, name, tmp_path):
    import tensorrt_rtx

    write_fp16(models / name / "1" / ONNX_FILE, tmp_path / FP16_FILE)
    max_batch = Card.load(models / name / "1").max_batch
    assert cached_plan(tmp_path / FP16_FILE, tmp_path, "any", tensorrt_rtx, max_batch).stat().st_size


@pytest.mark.parametrize(
    ("name", "table", "change"),
    [
        ("one", "input", {"mean": 0.3}),
        ("one", "preprocessing", {"facing": "left"}),
        ("two", "preprocessing", {"facing": "right"}),
        ("two", "input", {"views": ["CC", "MLO"]}),
        ("four", "input", {"mean": 0.1}),
        ("four", "preprocessing", {"fit": "stretch"}),
        ("four", "output", {"index": [0, 1]}),
    ],
    ids=str,
)
def test_a_wrong_card_fails_the_check(authors, tmp_path, name, table, change):
    keys = {"name": name, "onnx": str(authors[0] / f"{name}.onnx"), **NETWORKS[name].card}
    card = write_card(tmp_path / "card.toml", keys | {table: keys.get(table, {}) | change})
    with pytest.raises(FourviewError, match=r"(?s)differ from the authors', by up to 0\.\d+.*row \d+.*limit"):
        add_outside_model(card, tmp_path / "models", check=authors[0] / f"{name}.csv")
    assert not list((tmp_path / "models").iterdir())


def test_the_console_and_reports_do_without_heat_maps(models, tmp_path):
    with service.gateway(tmp_path, InProcessEngine(models), send_heat_maps=True) as gateway:
        study = gateway.wait(gateway.send(*exam("L").values()), status="scored")
        page = gateway.http.get(f"/studies/{study['study_uid']}").text
        assert (
            "gives no heat maps" in page
            and page.count("/pictures/image") == 4
            and "/pictures/heat" not in page
        )
        picture = page.partition('<figure><img src="')[2].partition('"')[0].replace("&amp;", "&")
        assert gateway.http.get(picture).content.startswith(b"\x89PNG")


def test_the_example_in_the_docs(studies, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = Path(__file__).parents[2] / "docs/examples/add_model.py"
    subprocess.run([sys.executable, script, *studies[1].values()], check=True)
    added = fourview("models", "add", "mine.toml", "--repository", "models", "--check", "check.csv")
    assert "all 4 scores are the authors'" in added.stderr
    (result,) = json_lines("score", studies[1][View.LCC].parent, "--repository", "models")
    with Path("check.csv").open() as file:
        scores = [float(row["score"]) for row in csv.DictReader(file)]
    assert result["breasts"]["L"]["score"] == pytest.approx(max(scores[:2]), abs=0.005)
