import csv
import gc
import hashlib
import json
import os
import re
import signal
import subprocess
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from fourview.data.manifest import read_manifest, write_manifest
from fourview.errors import FourviewError
from fourview.models.card import Card
from fourview.models.scoring import sigmoid
from fourview.pixels.settings import Preprocessing
from fourview_training.data.batches import EpochSampler
from fourview_training.data.phantoms import write_exam
from fourview_training.data.samples import load_samples
from fourview_training.evaluation.evaluate import evaluate_runs
from fourview_training.evaluation.report import write_report
from fourview_training.fitting import loop
from fourview_training.fitting.calibration import fit_platt, operating_point
from fourview_training.fitting.loop import rate_factor
from fourview_training.fitting.train import train, train_folds
from fourview_training.recipes.recipe import load_recipe, recipe_names
from fourview_training.runs import Run, RunRecord, patient_key
from tests.support.commands import FOURVIEW, dicom_errors, fourview, json_lines, wait_for

TINY = ["view_size=64", "backbone=test_resnet", "pretrained=false", "epochs=2", "validation_share=0.3"]
SET_TINY = [word for setting in TINY for word in ("--set", setting)]
CARD = Card(model="fvnet", takes="exam", backbone="", preprocessing=Preprocessing(height=64, width=64))


def test_phantoms_are_valid_dicom(manifest):
    assert [dicom_errors(entry.path) for entry in read_manifest(manifest)[:4]] == [[]] * 4


def test_the_demo_learns_both_models_and_reads_its_report(demo):
    output = (demo / "output.txt").read_text()
    aucs = [float(line.split()[2]) for line in output.splitlines() if "unseen" in line]
    assert len(aucs) == 2 and min(aucs) >= 0.95
    left, right = (float(line.split()[-1]) for line in output.splitlines() if "breast:" in line)
    assert left < 0.5 < right and "Demo model" in output


def test_every_recipe_loads_and_faults_are_named():
    names = [name for name in recipe_names() if not name.startswith("jigsaw")]
    assert len({load_recipe("fvnet", name) for name in names}) == len(names)
    assert load_recipe("dualview", "paper").preprocessing.width == 512
    for override, message in (
        ("epoch=3", "epoch: no such setting"),
        ("view_size=100", "multiple of 32"),
        ("x", "KEY=VALUE"),
    ):
        with pytest.raises(FourviewError, match=message):
            load_recipe("fvnet", overrides=[override])


@pytest.mark.parametrize("model", ["fvnet", "dualview"])
def test_the_papers_recipes_train(model, manifest, tmp_path):
    train(model, manifest, tmp_path, load_recipe(model, "paper", TINY))
    run = Run.load(tmp_path)
    assert len(run.record.history) == 2 and run.record.versions["torch"]
    assert run.card.demo and not run.card.calibrated and len(run.card.score_percentiles) == 101
    with pytest.raises(FourviewError, match="finished run"):
        train(model, manifest, tmp_path, load_recipe(model, "paper", TINY))


def test_the_test_split_is_never_trained_on_and_is_what_evaluate_uses(manifest, tmp_path):
    entries = [
        replace(e, extra={"split": "test" if i < 32 else "train"})
        for i, e in enumerate(read_manifest(manifest))
    ]
    write_manifest(entries, tmp_path / "split.csv")
    train("dualview", tmp_path / "split.csv", tmp_path / "run", load_recipe("dualview", overrides=TINY))
    assert not {patient_key(entry.patient) for entry in entries[:32]} & set(
        Run.load(tmp_path / "run").record.seen_patients
    )
    (summary,) = json_lines("evaluate", tmp_path / "run", "--data", tmp_path / "split.csv")
    assert (summary["patients"], summary["breasts"], summary["seen_patients"]) == (8, 16, 0)
    rows = list(csv.DictReader((tmp_path / "run/evaluation/predictions.csv").read_text().splitlines()))
    labels = {(entry.patient_id, entry.view.side): entry.label for entry in entries[:32]}
    assert {(row["patient_id"], row["laterality"]): int(row["label"]) for row in rows} == labels
    auc = roc_auc_score([int(row["label"]) for row in rows], [float(row["score"]) for row in rows])
    assert summary["auc"] == pytest.approx(auc, abs=1e-4)

    write_manifest([replace(entry, extra={}) for entry in entries], tmp_path / "all.csv")
    assert evaluate_runs([tmp_path / "run"], tmp_path / "all.csv")[0].summary.seen_patients == 16

    padded = [replace(e, patient_id=f"00{e.patient_id}", extra={}) for e in entries]
    write_manifest(padded, tmp_path / "padded.csv")
    assert evaluate_runs([tmp_path / "run"], tmp_path / "padded.csv")[0].summary.seen_patients == 16

    # Another site's import is judged whole, by age and device, and its cancer without a score is counted.
    cancer = next(entry for entry in entries if entry.label)
    outside = [
        replace(
            e, extra={**e.extra, "source": "other", "age": str(35 + i // 4 * 2), "device_model": f"M{i // 4}"}
        )
        for i, e in enumerate(entries)
        if e != cancer
    ]
    write_manifest(outside, tmp_path / "outside.csv")
    (found,) = evaluate_runs([tmp_path / "run"], tmp_path / "outside.csv")
    assert (found.summary.breasts, found.summary.unscored_breasts, found.summary.unscored_cancers) == (
        47,
        1,
        1,
    )
    assert {"age=50 to 59", "device_model=M23"} < set(found.summary.groups)
    page = write_report([found], tmp_path / "out").read_text()
    assert "in no figure: 1, of which 1 with cancer" in page and "50 to 59" in page and "M23" in page
    (held_out,) = evaluate_runs([tmp_path / "run"], tmp_path / "outside.csv", split="test")
    assert "on the 8 held-out exams, of the manifest's 24" in held_out.warnings[0]


def test_cross_validation_scores_each_patient_once_by_the_fold_that_held_them_out(manifest, tmp_path):
    train_folds("fvnet", manifest, tmp_path, load_recipe("fvnet", overrides=TINY), 2)
    first, second = evaluations = evaluate_runs([tmp_path, tmp_path], manifest)
    assert (
        len({p.entry.breast for p in first.predictions}),
        first.summary.breasts,
        first.summary.seen_patients,
    ) == (48, 48, 0)
    assert second.summary.auc_difference.high == 0 and {"source=phantom", "fold=fold-2"} < set(
        first.summary.groups
    )
    page = write_report(evaluations, tmp_path / "out").read_text()
    assert page.count("data:image/png") == 13 and "http" not in re.sub(r"base64,[\w+/=]+", "", page)
    assert len(list(csv.DictReader((tmp_path / "out/predictions.csv").read_text().splitlines()))) == 96


def test_a_killed_run_resumes_in_two_processes(manifest, tmp_path):
    command = [
        "train",
        "fvnet",
        "--data",
        manifest,
        "--out",
        tmp_path,
        *SET_TINY,
        "--set",
        "epochs=8",
        "--devices",
        2,
    ]
    process = subprocess.Popen(
        [FOURVIEW, *map(str, command)], start_new_session=True, stderr=subprocess.DEVNULL
    )
    wait_for((tmp_path / "last.ckpt").exists, 300)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    errors = fourview(*command).stderr
    assert "Resuming" in errors and "epoch 1/8" not in errors and "epoch 8/8" in errors
    assert len(json.loads((tmp_path / "run.json").read_text())["history"]) == 8


def test_training_stops_early_and_keeps_the_best_epoch_also_when_resumed(manifest, tmp_path, monkeypatch):
    losses, weights = iter([0.9, 1.0, 0.5, 0.6, None, 0.7, 0.1]), []

    def scripted_loss(*_):
        if (loss := next(losses)) is None:
            raise InterruptedError
        return loss

    def watched_predict(network, samples):
        weights.append(network.backbone.net.conv1[0].weight.clone())
        return predict(network, samples)

    predict = loop.predict
    monkeypatch.setattr(loop, "log_loss", scripted_loss)
    monkeypatch.setattr(loop, "predict", watched_predict)
    recipe = load_recipe("fvnet", overrides=[*TINY, "epochs=9", "patience=2"])
    with pytest.raises(InterruptedError):
        train("fvnet", manifest, tmp_path, recipe)
    train("fvnet", manifest, tmp_path, recipe)
    run = Run.load(tmp_path)
    assert [epoch.validation_loss for epoch in run.record.history] == [0.9, 1.0, 0.5, 0.6, 0.7]
    kept = run.network().backbone.net.conv1[0].weight
    assert torch.equal(kept, weights[2]) and not torch.equal(kept, weights[-1])


def test_an_unfinished_run_resumes_only_on_its_data_as_either_release_hashed_it(
    manifest, tmp_path, monkeypatch
):
    def interrupt(fitting):
        samples[:] = [*fitting._train, *fitting._validation]
        if fitting.history:
            raise InterruptedError
        start_epoch(fitting)

    samples, start_epoch, recipe = [], loop.Fitting.on_train_epoch_start, load_recipe("fvnet", overrides=TINY)
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(loop.Fitting, "on_train_epoch_start", interrupt)
        train("fvnet", manifest, tmp_path, recipe)

    first, *rest = read_manifest(manifest)
    write_manifest(
        [replace(first, path=write_exam(tmp_path / "new", 99)[0].path), *rest], tmp_path / "other.csv"
    )
    with pytest.raises(FourviewError, match="other data"):
        train("fvnet", tmp_path / "other.csv", tmp_path, recipe)

    hashed = b"".join(repr((s.patient, s.labels)).encode() + s.pixels().tobytes() for s in samples)
    RunRecord.load(tmp_path).model_copy(update={"data_hash": hashlib.sha256(hashed).hexdigest()}).save(
        tmp_path
    )
    train("fvnet", manifest, tmp_path, recipe)
    assert len(Run.load(tmp_path).record.history) == 2


def test_the_cache_is_keyed_by_settings_and_by_file(manifest, tmp_path):
    entries = read_manifest(manifest)[:4]
    first, again = (load_samples(entries, CARD, tmp_path)[0] for _ in range(2))
    assert first == again and len(list(tmp_path.iterdir())) == 4
    other = CARD.model_copy(update={"preprocessing": Preprocessing(height=64, width=64, clahe_clip=0)})
    assert not np.array_equal(load_samples(entries, other, tmp_path)[0].pixels(), first.pixels())
    entries[0].path.touch()
    assert load_samples(entries, CARD, tmp_path)[0].passes != first.passes


def test_a_warm_cache_can_be_read_while_the_collector_switches_threads(manifest, tmp_path):
    entries = read_manifest(manifest)
    cold, threshold = load_samples(entries, CARD, tmp_path), gc.get_threshold()
    gc.callbacks.append(lambda *_: time.sleep(1e-6))
    gc.set_threshold(5, 10**6, 10**6)
    try:
        assert load_samples(entries, CARD, tmp_path) == cold
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.pop()


def test_balanced_batches_upsample_and_split_across_processes(manifest):
    samples = load_samples(read_manifest(manifest), CARD)
    shares = [list(EpochSampler(samples, load_recipe("fvnet"), rank, 2)) for rank in range(2)]
    assert len(shares[0]) == len(shares[1]) and set(shares[0] + shares[1]) == set(range(24))
    assert Counter(any(samples[i].labels) for i in shares[0][:4]) == {True: 2, False: 2}


def test_the_rate_warms_up_and_decays():
    for name in ("default", "paper"):
        rates = [rate_factor(load_recipe("dualview", name), done) for done in (0.01, 0.1, 0.6, 0.99)]
        assert rates[0] < rates[1] == 1 and rates[1] > rates[2] > rates[3]


def test_platt_scaling_finds_the_true_slope():
    random = np.random.default_rng(0)
    logits = random.normal(0, 4, 20_000)
    labels = (random.random(len(logits)) < sigmoid(0.5 * logits - 1)).astype(int)
    assert fit_platt(logits, labels) == pytest.approx((0.5, -1), abs=0.05)
    assert fit_platt(-logits, labels) is None


@given(st.lists(st.tuples(st.integers(1, 19), st.booleans()), max_size=40), st.sampled_from([0.5, 0.9]))
def test_operating_points(breasts, specificity):
    scores, labels = np.array([*breasts, (10, 0), (10, 1)]).T
    scores, labels = scores / 20, labels.astype(bool)

    def youden(threshold):
        return (scores[labels] >= threshold).mean() + (scores[~labels] < threshold).mean()

    assert youden(operating_point(scores, labels)) == pytest.approx(max(map(youden, scores)))
    assert (scores[~labels] < operating_point(scores, labels, specificity)).mean() >= specificity
