"""From a manifest and a recipe to a finished, calibrated run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from lightning import seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import save_file

from fourview.data import splits
from fourview.data.manifest import read_manifest, write_manifest
from fourview.errors import FourviewError
from fourview.models.card import Card, ModelName
from fourview.models.scoring import sigmoid
from fourview.system.progress import messages
from fourview_training import runs
from fourview_training.data.phantoms import PHANTOM_SOURCE
from fourview_training.data.samples import Sample, load_samples
from fourview_training.fitting.calibration import fit_platt, operating_point
from fourview_training.fitting.loop import Fitting
from fourview_training.fitting.predict import predict
from fourview_training.fitting.trainers import make_trainer
from fourview_training.models import Network, build
from fourview_training.pretrained import Pretrained, initialise
from fourview_training.recipes.recipe import Recipe
from fourview_training.runs import Record, Run, patient_key

GATE_EXAMS = 128
_CHECKPOINT = "last.ckpt"
_PACKAGES = ("fourview", "torch", "timm", "lightning", "numpy", "opencv-python-headless")


@dataclass(frozen=True)
class Fold:
    index: int
    count: int


def train(
    model: ModelName,
    manifest: Path,
    folder: Path,
    recipe: Recipe,
    fold: Fold | None = None,
    devices: int = 1,
    cache: Path | None = None,
    init: Path | None = None,
) -> None:
    """An unfinished run in `folder` resumes after its last whole epoch. `init` is a run of `pretrain`."""
    if runs.is_finished(folder):
        raise FourviewError(f"{folder} holds a finished run; choose another --out")
    pretrained = Pretrained.load(init) if init else None
    if pretrained:
        recipe = recipe.model_copy(update={"backbone": pretrained.settings.backbone, "pretrained": True})
    entries = read_manifest(manifest)
    listed = splits.listed_splits(entries)
    if fold is None:
        entries = [entry for entry in entries if listed[entry.patient] != "test"]
    card = Card(
        model=model, backbone=recipe.backbone, preprocessing=recipe.preprocessing, accepts=recipe.accepts
    )
    training, validation, held_out = _divide(load_samples(entries, card, cache), listed, recipe, fold)
    record = Record(
        model=model,
        recipe=recipe,
        data_hash=_data_hash([*training, *validation]),
        seen_patients=_patient_keys([*training, *validation]),
        init=pretrained,
        held_out_patients=_patient_keys(held_out),
    )
    resuming = (folder / _CHECKPOINT).exists()
    if resuming and Record.load(folder) != record:
        raise FourviewError(f"{folder} holds an unfinished run with another recipe or other data")

    seed_everything(recipe.seed, workers=True, verbose=False)
    fitting = Fitting(build(model, recipe, download=not (resuming or init)), recipe, training, validation)
    if init and not resuming:
        initialise(fitting.network, init)
    checkpoint = ModelCheckpoint(folder, Path(_CHECKPOINT).stem, enable_version_counter=False)
    trainer = make_trainer(recipe.epochs, recipe.mixed_precision, devices, callbacks=[checkpoint])
    if trainer.is_global_zero:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.save(folder)
        if fold:
            tested = {sample.patient for sample in held_out}
            names = {entry.patient: "test" if entry.patient in tested else "train" for entry in entries}
            write_manifest(splits.with_splits(entries, names), folder / "split.csv")
        verb = "Resuming" if resuming else "Training"
        messages.print(f"{verb} {model} on {len(training)} samples, with {len(validation)} for validation")
    trainer.fit(fitting, ckpt_path=folder / _CHECKPOINT if resuming else None)
    if not trainer.is_global_zero:
        return

    network = fitting.network
    if fitting.best_weights:
        network.load_state_dict(fitting.best_weights)
    sources = tuple(sorted({entry.source for sample in training for entry in sample.breasts} - {""}))
    card = _calibrate(network, validation, recipe, card.model_copy(update={"sources": sources}))
    update = {"history": tuple(fitting.history), "versions": {name: version(name) for name in _PACKAGES}}
    _save(Run(folder, record.model_copy(update=update), card), network, validation)


def _divide(
    samples: Sequence[Sample], listed: dict[str, str], recipe: Recipe, fold: Fold | None
) -> tuple[list[Sample], list[Sample], list[Sample]]:
    """Training, validation and held-out samples, with no patient in two of them."""
    entries = [entry for sample in samples for entry in sample.breasts]
    held_out = splits.folds(entries, fold.count, recipe.seed)[fold.index] if fold else set()
    rest = [entry for entry in entries if entry.patient not in held_out]
    named = set() if fold else {entry.patient for entry in rest if listed[entry.patient] == "validation"}
    validating = named or splits.draw(rest, recipe.validation_share, recipe.seed + 1)
    training = [
        sample for sample in samples if sample.patient not in held_out and sample.patient not in validating
    ]
    validation = [sample for sample in samples if sample.patient in validating]
    for name, part in (("training", training), ("validation", validation)):
        if {label for sample in part for label in sample.labels} != {0, 1}:
            raise FourviewError(
                f"the {name} data ({len(part)} samples) needs breasts with and without cancer; "
                "add patients, or change validation_share"
            )
    return training, validation, [sample for sample in samples if sample.patient in held_out]


def _calibrate(network: Network, validation: Sequence[Sample], recipe: Recipe, card: Card) -> Card:
    labels = np.ravel([sample.labels for sample in validation])
    logits = predict(network, validation).ravel()
    fitted = fit_platt(logits, labels)
    slope, intercept = fitted or (1, 0)
    network.calibrate(slope, intercept)
    scores = sigmoid(slope * logits + intercept)
    demo = PHANTOM_SOURCE in card.sources
    update = {
        "demo": demo,
        "calibrated": fitted is not None and not demo,  # a phantom's lesion is no cancer
        "threshold": operating_point(scores, labels, recipe.specificity),
        "prevalence": float(labels.mean()),
        "score_percentiles": tuple(np.percentile(scores, range(101)).round(6).tolist()),
    }
    return card.model_copy(update=update)


def _save(run: Run, network: Network, validation: Sequence[Sample]) -> None:
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    save_file(weights, run.folder / runs.WEIGHTS_FILE)
    chosen = np.random.default_rng(0).permutation(len(validation))[:GATE_EXAMS]
    np.savez_compressed(run.folder / runs.VALIDATION_FILE, views=[validation[i].pixels()[0] for i in chosen])
    run.record.save(run.folder)
    run.card.save(run.folder)
    (run.folder / _CHECKPOINT).unlink(missing_ok=True)


def _data_hash(samples: Sequence[Sample]) -> str:
    """Of the labels and of the very pixels that the model sees."""
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(repr((sample.patient, sample.labels)).encode() + sample.pixels().tobytes())
    return digest.hexdigest()


def _patient_keys(samples: Sequence[Sample]) -> tuple[str, ...]:
    return tuple(sorted({patient_key(sample.patient) for sample in samples}))
