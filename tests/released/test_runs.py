"""The released runs of `fourview train` and `fourview pretrain`."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import fourview
from tests.released.answers import ROUNDING, assert_holds, recorded
from tests.released.observing import read_predictions
from tests.released.tiny_backbone import fourview_here


@pytest.mark.parametrize("model", ["fvnet", "dualview"])
def test_a_run_evaluates_to_the_same_scores(stored, model):
    printed = fourview_here("evaluate", f"runs/{model}", "--data", "manifest.csv", "--out", "out", "--json")
    found = {"summary": json.loads(printed), "scores": read_predictions(stored / "out")}
    assert_holds(found, recorded("runs")[model], ROUNDING)


def test_the_runs_export_into_the_repository_with_the_same_scores(stored):
    fourview_here("export", "runs/fvnet", "runs/dualview", "--repository", "repository")
    versions = {"fvnet": ("1", "2"), "dualview": ("2", "3")}
    for model, numbers in versions.items():
        old, new = (
            json.loads((stored / "repository" / model / n / "card.json").read_text()) for n in numbers
        )
        del old["format"], old["version"], old["precisions"]
        assert_holds(new, old, ROUNDING)

    results = fourview.score("studies", repository="repository")
    for result, expected in zip(results, recorded("repository")["active"], strict=True):
        found, old = result.breasts["L"], expected["breasts"]["L"]
        assert found.model_version == versions[old["model"]][1]
        # The parity gate's limit: on this processor the new version may run in bf16.
        assert found.logit == pytest.approx(old["logit"], abs=0.1, rel=0.02)


def test_training_starts_from_the_pretraining_run(stored):
    settings = [
        "view_size=64",
        "epochs=1",
        "validation_share=0.5",
        "frozen_stages=1",
        "mixed_precision=false",
    ]
    options = [f"--set={setting}" for setting in settings]
    fourview_here(
        "train", "fvnet", "--data", "manifest.csv", "--out", "out", "--init", "pretraining", *options
    )
    stem = load_file("pretraining/backbone.safetensors")["net.conv1.0.weight"]
    assert any(np.array_equal(stem, weights) for weights in load_file("out/weights.safetensors").values())
    record = json.loads((stored / "out/run.json").read_text())
    assert_holds(record["init"], json.loads((stored / "pretraining/pretraining.json").read_text()))
