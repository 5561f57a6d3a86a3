"""Pre-train a backbone on puzzles. Labels are not needed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from lightning import seed_everything

from fourview.data import splits
from fourview.data.manifest import read_manifest
from fourview.errors import FourviewError
from fourview.evaluation.metrics import Estimate, estimate, patient_weights
from fourview_training.jigsaw.networks import ContextFreeNetwork
from fourview_training.jigsaw.patches import Patches, load_patches
from fourview_training.pretrained import Pretrained
from fourview_training.recipes.jigsaw import JigsawSettings
from fourview_training.runs import patient_key

_VALIDATION_SHARE = 0.15


def pretrain(manifest: Path, folder: Path, settings: JigsawSettings) -> Estimate:
    """Write a pre-trained backbone, and return its puzzle accuracy on patients that it did not see.

    The test split is not used at all.
    """
    if folder.exists() and any(folder.iterdir()):
        raise FourviewError(f"{folder} is not empty; choose another --out")
    entries = read_manifest(manifest)
    listed = splits.listed_splits(entries)
    images = load_patches([entry for entry in entries if listed[entry.patient] != "test"], settings)
    unseen = splits.draw_patients([image.entry for image in images], _VALIDATION_SHARE, settings.seed)
    if not unseen:
        raise FourviewError("pre-training needs at least four patients")
    training, validation = split_by_patient(images, unseen)
    network = fit_puzzles(training, settings)
    accuracy = mean_by_patient(
        validation, [network.accuracy(torch.from_numpy(image.pixels)) for image in validation]
    )
    seen = sorted({patient_key(image.entry.patient) for image in training})
    Pretrained(settings=settings, seen_patients=tuple(seen), puzzle_accuracy=accuracy.value).save(
        folder, network.backbone
    )
    return accuracy


def split_by_patient(images: Sequence[Patches], unseen: set[str]) -> tuple[list[Patches], list[Patches]]:
    """Return the images of the other patients, and those of the `unseen` ones."""
    return [i for i in images if i.entry.patient not in unseen], [
        i for i in images if i.entry.patient in unseen
    ]


def fit_puzzles(images: Sequence[Patches], settings: JigsawSettings) -> ContextFreeNetwork:
    seed_everything(settings.seed, verbose=False)
    network = ContextFreeNetwork(settings)
    network.fit(
        [torch.from_numpy(np.concatenate([image.pixels for image in images]))],
        settings.epochs,
        settings.batch_size,
    )
    return network


def mean_by_patient(images: Sequence[Patches], values: Sequence[float]) -> Estimate:
    """Return the mean of one value for each image, with an interval from resampling the patients."""
    resamples = patient_weights([image.entry.patient for image in images])
    return estimate([float(np.average(values, weights=weights)) for weights in resamples])
