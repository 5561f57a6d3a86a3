from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from fourview.data.manifest import read_manifest, write_manifest
from fourview.errors import FourviewError
from fourview_cli import training as commands
from fourview_training.data.phantoms import PHANTOM_SOURCE
from fourview_training.evaluation.evaluate import evaluate_runs
from fourview_training.runs import WEIGHTS_FILE, Run
from tests.released.tiny_backbone import BACKBONE

RELEASED = Path(__file__).parents[2] / "released/41941ee/runs"
TINY = ["view_size=64", "backbone=test_resnet", "pretrained=false", "epochs=1", "validation_share=0.3"]
STILL = ["epochs=1", "learning_rate=1e-12", "validation_share=0.3", "seed=5"]


def from_site(manifest, folder, source):
    """Return a manifest of the same images, as other patients from a real source."""
    entries = [replace(entry, extra={"source": source}) for entry in read_manifest(manifest)]
    write_manifest(entries, folder / f"{source}.csv")
    return folder / f"{source}.csv"


@pytest.fixture(scope="module")
def first(manifest, tmp_path_factory):
    commands.train("fvnet", manifest, folder := tmp_path_factory.mktemp("first"), set_=TINY)
    return folder


def test_fine_tuning_inherits_weights_recipe_demo_and_patients(first, manifest, tmp_path, capsys):
    commands.train("fvnet", from_site(manifest, tmp_path, "a"), tmp_path / "second", set_=STILL, init=first)
    site = from_site(manifest, tmp_path, "b")
    commands.train("fvnet", site, tmp_path / "third", set_=STILL, init=tmp_path / "second")
    assert "Warning" not in capsys.readouterr().err

    third = Run.load(tmp_path / "third")
    before, after = (load_file(folder / WEIGHTS_FILE) for folder in (first, third.folder))
    name = "backbone.net.conv1.0.weight"
    assert torch.allclose(before[name], after[name], atol=1e-6)
    assert third.card.preprocessing == Run.load(first).card.preprocessing
    assert third.record.init.folder == str(tmp_path / "second")
    assert third.card.demo and not third.card.calibrated
    assert set(third.card.sources) == {PHANTOM_SOURCE, "a", "b"}
    evaluate_runs([third.folder], manifest)
    assert "trained on 24 of these patients" in " ".join(capsys.readouterr().err.split())


def test_a_real_run_stays_real_and_seen_validation_patients_are_named(manifest, tmp_path, capsys):
    site = from_site(manifest, tmp_path, "a")
    commands.train("dualview", site, tmp_path / "first", set_=TINY)
    commands.train("dualview", site, tmp_path / "second", init=tmp_path / "first")
    assert not Run.load(tmp_path / "second").card.demo
    assert "of the validation patients" in " ".join(capsys.readouterr().err.split())


def test_a_released_run_is_a_start(manifest, tmp_path):
    commands.train("dualview", manifest, tmp_path, set_=STILL, init=RELEASED / "dualview")
    released = Run.load(RELEASED / "dualview").record
    record = Run.load(tmp_path).record
    assert record.recipe.backbone == BACKBONE and record.init.seen_patients == released.seen_patients


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("dualview", {}, "a run of fvnet, so dualview cannot"),
        ("fvnet", {"recipe": "default"}, "backbone=test_resnet, but this recipe has backbone=efficientnet"),
        ("fvnet", {"set_": ["attention_heads=4"]}, "attention_heads=8, but"),
        ("fvnet", {"init": RELEASED}, "not a finished run of `fourview train` or `fourview pretrain`"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(model, options, message, first, manifest, tmp_path):
    with pytest.raises(FourviewError, match=message):
        commands.train(model, manifest, tmp_path / "run", **{"init": first} | options)
    assert not (tmp_path / "run").exists()
