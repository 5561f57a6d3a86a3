"""Turn a manifest and a recipe into a finished, calibrated run."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from lightning import seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import save_file

from fourview.data import splits
from fourview.data.manifest import Entry, read_manifest, write_manifest
from fourview.errors import FourviewError
from fourview.models.card import Card
from fourview.models.scoring import sigmoid
from fourview.system.progress import messages
from fourview.types import Kind
from fourview_training import runs
from fourview_training.data.phantoms import PHANTOM_SOURCE
from fourview_training.data.samples import Sample, load_samples
from fourview_training.fitting.calibration import fit_platt, operating_point
from fourview_training.fitting.loop import Fitting
from fourview_training.fitting.predict import predict
from fourview_training.fitting.start import load_start_weights, read_start
from fourview_training.fitting.trainers import make_trainer
from fourview_training.models.factory import build_network
from fourview_training.models.network import Network
from fourview_training.pretrained import Pretrained
from fourview_training.recipes.recipe import ModelName, Recipe
from fourview_training.runs import ParentRun, Run, RunRecord, patient_key

GATE_EXAMS = 128
_CHECKPOINT = "last.ckpt"
_PACKAGES = ("fourview", "torch", "timm", "lightning", "numpy", "opencv-python-headless")


@dataclass(frozen=True)
class _Job:
    """A job holds what all folds of one command share, so that the images are read once."""

    model: ModelName
    recipe: Recipe
    card: Card
    samples: Sequence[Sample]
    init: Path | None
    start: Pretrained | ParentRun | None  # what `init` holds


def train(
    model: ModelName,
    manifest: Path,
    folder: Path,
    recipe: Recipe,
    devices: int = 1,
    cache: Path | None = None,
    init: Path | None = None,
) -> None:
    """Train a run in `folder`, on all but the test split. `init` is an earlier run to start from.

    An unfinished run resumes after its last whole epoch.
    """
    if runs.is_finished(folder):
        raise FourviewError(f"{folder} holds a finished run; choose another --out")
    entries = read_manifest(manifest)
    listed = splits.listed_splits(entries)
    job = _load_job(
        model, [entry for entry in entries if listed[entry.patient] != "test"], recipe, cache, init
    )
    validating = {patient for patient, split in listed.items() if split == "validation"}
    _fit(job, folder, devices, validating=validating)


def train_folds(
    model: ModelName,
    manifest: Path,
    folder: Path,
    recipe: Recipe,
    count: int,
    only: int | None = None,
    devices: int = 1,
    cache: Path | None = None,
    init: Path | None = None,
) -> None:
    """Train the unfinished ones of `count` folds over all patients, or `only` one, counted from 1."""
    folders = {n: folder / f"fold-{n}" for n in range(1, count + 1) if only in (None, n)}
    if all(map(runs.is_finished, folders.values())):
        raise FourviewError(f"{folder} holds these folds already; choose another --out")
    entries = read_manifest(manifest)
    splits.listed_splits(entries)
    job = _load_job(model, entries, recipe, cache, init)
    folds = splits.make_folds(_breasts(job.samples), count, recipe.seed)
    for number, out in folders.items():
        if not runs.is_finished(out):
            held_out = folds[number - 1]
            names = {entry.patient: "test" if entry.patient in held_out else "train" for entry in entries}
            _fit(job, out, devices, held_out=held_out, fold_rows=splits.with_splits(entries, names))


def _load_job(
    model: ModelName, entries: Sequence[Entry], recipe: Recipe, cache: Path | None, init: Path | None
) -> _Job:
    start = None
    if init:
        start, recipe = read_start(init, model, recipe)
    kinds = tuple({*recipe.accepts, *(entry.kind for entry in entries if entry.kind)})
    card = Card(
        model=model,
        takes="exam" if model == "fvnet" else "breast",
        backbone=recipe.backbone,
        preprocessing=recipe.preprocessing,
        accepts=kinds,
        features_by_view=model == "dualview",
    )
    return _Job(model, recipe, card, load_samples(entries, card, cache), init, start)


def _fit(
    job: _Job,
    folder: Path,
    devices: int,
    validating: Collection[str] = (),
    held_out: Collection[str] = (),
    fold_rows: Sequence[Entry] = (),
) -> None:
    """Train, calibrate and save one run, without the `held_out` patients."""
    model, recipe, init = job.model, job.recipe, job.init
    samples = [sample for sample in job.samples if sample.patient not in held_out]
    training, validation = _split_samples(samples, validating, recipe)
    record = RunRecord(
        model=model,
        recipe=recipe,
        data_hash=_data_hash([*training, *validation]),
        seen_patients=_patient_keys(sample.patient for sample in samples),
        init=job.start,
        held_out_patients=_patient_keys(held_out),
    )
    resuming = (folder / _CHECKPOINT).exists()
    if resuming and not _is_same_run(RunRecord.load(folder), record, [*training, *validation]):
        raise FourviewError(
            f"{folder} holds an unfinished run with another recipe, other data or another --init"
        )

    seed_everything(recipe.seed, workers=True, verbose=False)
    network = build_network(model, recipe, download=not (resuming or init))
    fitting = Fitting(network, recipe, training, validation)
    if init and not resuming:
        load_start_weights(network, init)
    checkpoint = ModelCheckpoint(folder, Path(_CHECKPOINT).stem, enable_version_counter=False)
    trainer = make_trainer(recipe.epochs, recipe.mixed_precision, devices, callbacks=[checkpoint])
    if trainer.is_global_zero:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.save(folder)
        if fold_rows:
            write_manifest(fold_rows, folder / "split.csv")
        verb = "Resuming" if resuming else "Training"
        messages.print(f"{verb} {model} on {len(training)} samples, with {len(validation)} for validation")
        if isinstance(job.start, ParentRun):
            _warn_of_seen_patients(job.start, validation)
    trainer.fit(fitting, ckpt_path=folder / _CHECKPOINT if resuming else None)
    if not trainer.is_global_zero:
        return

    if fitting.best_weights:
        network.load_state_dict(fitting.best_weights)
    card = job.card.model_copy(
        update={**_origin(training, job.start), "accepts": _trained_kinds(training, job.card)}
    )
    card = _calibrate(network, validation, recipe, card)
    update = {"history": tuple(fitting.history), "versions": {name: version(name) for name in _PACKAGES}}
    _save(Run(folder, record.model_copy(update=update), card), network, validation)


def _split_samples(
    samples: Sequence[Sample], listed: Collection[str], recipe: Recipe
) -> tuple[list[Sample], list[Sample]]:
    """Return the training and validation samples. Validation patients are drawn unless some are `listed`."""
    validating = {sample.patient for sample in samples if sample.patient in listed}
    if not validating:
        validating = splits.draw_patients(_breasts(samples), recipe.validation_share, recipe.seed + 1)
    training = [sample for sample in samples if sample.patient not in validating]
    validation = [sample for sample in samples if sample.patient in validating]
    for name, part in (("training", training), ("validation", validation)):
        if {label for sample in part for label in sample.labels} != {0, 1}:
            raise FourviewError(
                f"the {name} data ({len(part)} samples) needs breasts with and without cancer; "
                "add patients, or change validation_share"
            )
    return training, validation


def _warn_of_seen_patients(parent: ParentRun, validation: Sequence[Sample]) -> None:
    if seen := {patient_key(sample.patient) for sample in validation} & set(parent.seen_patients):
        messages.print(
            f"Warning: {parent.folder} has seen {len(seen)} of the validation patients, "
            "which can bias the calibration and the threshold"
        )


def _origin(training: Sequence[Sample], start: Pretrained | ParentRun | None) -> dict[str, object]:
    """Return the card's `sources` and `demo`. A fine-tuned model inherits those of its parent."""
    sources = {entry.source for entry in _breasts(training)} - {""}
    demo = PHANTOM_SOURCE in sources
    if isinstance(start, ParentRun):
        sources.update(start.sources)
        demo = demo or start.demo
    return {"sources": tuple(sorted(sources)), "demo": demo}


def _trained_kinds(training: Sequence[Sample], card: Card) -> tuple[Kind, ...]:
    """Return the kinds that the model has seen, and print how many samples hold each one that was allowed."""
    counts = Counter(kind for sample in training for kind in sample.kinds)
    for kind in sorted(card.accepts):
        verb = "accepts" if counts[kind] else "does not accept"
        messages.print(f"The model {verb} {kind} images: {counts[kind]} of {len(training)} samples held any")
    return tuple(sorted(counts))


def _calibrate(network: Network, validation: Sequence[Sample], recipe: Recipe, card: Card) -> Card:
    """Calibrate the network in place, and return the card with its threshold and score percentiles."""
    labels = np.ravel([sample.labels for sample in validation])
    logits = predict(network, validation).ravel()
    fitted = fit_platt(logits, labels)
    slope, intercept = fitted or (1, 0)
    network.calibrate(slope, intercept)
    scores = sigmoid(slope * logits + intercept)
    update = {
        "calibrated": fitted is not None and not card.demo,  # a phantom's lesion is no cancer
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
    """Return a hash of the patients, their labels and the very pixels that the model sees."""
    return _hash_samples(samples, lambda sample: sample.pixel_digest)


def _is_same_run(stored: RunRecord, wanted: RunRecord, samples: Sequence[Sample]) -> bool:
    """Return whether an unfinished run is the wanted one. The first release hashed views, not digests."""
    if stored == wanted:
        return True
    data_hash = _hash_samples(samples, lambda sample: sample.pixels().tobytes())
    return stored == wanted.model_copy(update={"data_hash": data_hash})


def _hash_samples(samples: Sequence[Sample], content: Callable[[Sample], bytes]) -> str:
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(repr((sample.patient, sample.labels)).encode() + content(sample))
    return digest.hexdigest()


def _breasts(samples: Iterable[Sample]) -> list[Entry]:
    return [entry for sample in samples for entry in sample.breasts]


def _patient_keys(patients: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(patient_key, patients))))
