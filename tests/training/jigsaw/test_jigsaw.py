import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

from fourview.data.manifest import read_manifest, write_manifest
from fourview_training.data.importing import import_data
from fourview_training.data.phantoms import draw_exam, write_exam
from fourview_training.fitting.train import train
from fourview_training.jigsaw import compare as comparison
from fourview_training.jigsaw.patches import load_patches
from fourview_training.jigsaw.pretrain import pretrain
from fourview_training.jigsaw.puzzle import make_puzzles, permutations
from fourview_training.recipes.jigsaw import JigsawSettings
from fourview_training.recipes.recipe import load_recipe, load_settings
from fourview_training.runs import Run
from tests.support.samples import samples

TINY = load_settings(
    JigsawSettings,
    "jigsaw-small",
    ["patch_size=48", "epochs=1", "classifier_epochs=1", "folds=2", "repeats=2"],
)


def test_the_orders_lie_at_least_as_far_apart_as_the_papers():
    orders = permutations().numpy()
    assert len(np.unique(orders, axis=0)) == 31 and orders[0].tolist() == list(range(9))
    assert (orders[1:] != orders[0]).all() and (np.sort(orders) == orders[0]).all()
    assert np.mean([(a != b).sum() for a, b in itertools.combinations(orders, 2)]) >= 8.086


def test_tiles_come_from_their_cells_at_random_offsets():
    torch.manual_seed(0)
    tiles, numbers = make_puzzles(torch.arange(510 * 510).reshape(1, 510, 510).expand(4, -1, -1))
    assert tiles.shape == (4, 9, 150, 150)
    for corner in (tiles[..., 0, 0], tiles[..., -1, -1]):
        assert (corner // 510 // 170 * 3 + corner % 510 // 170 == permutations()[numbers]).all()
    assert len((tiles[..., 0, 0] % 510 % 170).unique()) > 10


@pytest.mark.parametrize("form", ["centre", "box", "mask"])
def test_a_patch_is_centred_on_the_lesion_and_the_others_lie_in_the_breast(form, tmp_path):
    entry, (x, y, _) = write_exam(tmp_path, 3, "R")[2], map(int, list(draw_exam(3, "R"))[2].lesion)
    cv2.imwrite(str(tmp_path / "mask.png"), cv2.circle(np.zeros((512, 416), "u1"), (x, y), 9, 255, -1))
    extra = {
        "centre": {"lesion": f"{x} {y}"},
        "box": {"lesion": f"{x - 9}, {y - 9}, 18, 18"},
        "mask": {"mask": "mask.png"},
    }
    (patches,) = load_patches([replace(entry, extra=extra[form])], TINY)
    assert cv2.minMaxLoc(cv2.GaussianBlur(patches.pixels[0].astype("f4"), (0, 0), 4))[3] == pytest.approx(
        (24, 24), abs=3
    )
    assert patches.classifiable and patches.pixels[1:, 24, 24].min() > 20
    assert not replace(patches, entry=entry).classifiable
    assert replace(patches, entry=replace(entry, label=0, extra={"pathology": "Normal"})).classifiable


def test_importers_locate_lesions():
    assert import_data("mias", samples() / "mini-mias")[0][0].extra["lesion"] == "535 598"
    assert sum("mask" in entry.extra for entry in import_data("mini-ddsm", samples() / "mini-ddsm")[0]) > 20


def test_unlabelled_images_pretrain_a_backbone_that_training_starts_from(manifest, tmp_path):
    write_manifest(
        [replace(entry, label=None) for entry in read_manifest(manifest)], tmp_path / "unlabelled.csv"
    )
    # A phantom's texture is alike everywhere, so only a patch that takes in its outline can be solved.
    settings = TINY.model_copy(update={"epochs": 6, "patch_share": 0.6})
    assert pretrain(tmp_path / "unlabelled.csv", tmp_path / "jigsaw", settings).low > 0.5  # chance is 1 / 31
    recipe = load_recipe(
        "dualview", overrides=["view_size=64", "epochs=1", "validation_share=0.3", "frozen_stages=1"]
    )
    train("dualview", manifest, tmp_path / "run", recipe, init=tmp_path / "jigsaw")
    weights = load_file(tmp_path / "jigsaw/backbone.safetensors")
    assert all(tensor.isfinite().all() for tensor in weights.values())
    stem = weights["net.conv1.0.weight"]
    network = Run.load(tmp_path / "run").network()
    assert torch.equal(network.cc.net.conv1[0].weight, stem) and torch.equal(
        network.mlo.net.conv1[0].weight, stem
    )


def test_the_comparison_keeps_each_folds_patients_out_of_pretraining(manifest, tmp_path, monkeypatch):
    entries = [
        replace(entry, extra={"lesion": "60 90"} if entry.label else {})
        for entry in read_manifest(manifest)[::4]
    ]
    write_manifest(entries, tmp_path / "located.csv")
    seen, fit = [], comparison.fit_puzzles
    monkeypatch.setattr(
        comparison,
        "fit_puzzles",
        lambda images, s: seen.append({i.entry.patient for i in images}) or fit(images, s),
    )
    scored, figures = {}, comparison._pipeline_figures

    def watched_figures(name, results, held_out, images, reference):
        labels = [image.entry.label for image in images]
        scored[name] = np.mean([roc_auc_score(labels, scores) for scores in results.scores()])
        return figures(name, results, held_out, images, reference)

    monkeypatch.setattr(comparison, "_pipeline_figures", watched_figures)
    outcomes = comparison.compare(tmp_path / "located.csv", tmp_path, TINY)
    assert [len(patients) for patients in seen] == [12] * 4 and not seen[0] & seen[2]
    assert [outcome.puzzle_accuracy is not None for outcome in outcomes] == [False, True, True, False]
    assert len(set(scored.values())) > 1
    for outcome in outcomes:
        auc = scored[outcome.pipeline]
        assert outcome.groups["all"]["auc"].value == pytest.approx(auc, abs=1e-4)
        assert outcome.auc_difference.value == pytest.approx(auc - scored["imagenet"], abs=1e-4)
    assert cv2.imread(str(tmp_path / "grad-cam.png")).shape[0] == 5 * 192
