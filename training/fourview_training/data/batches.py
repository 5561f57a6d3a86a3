"""Serve samples as shuffled, balanced and augmented batches."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, Sampler
from torchvision.transforms import InterpolationMode, v2

from fourview_training.data.samples import Sample
from fourview_training.recipes.recipe import Recipe


class TrainingSet(Dataset[tuple[Tensor, Tensor]]):
    """An item is one of a sample's passes, augmented, with its breasts' labels."""

    def __init__(self, samples: Sequence[Sample], recipe: Recipe) -> None:
        self._samples = samples
        self._swap_sides = recipe.augmentation.swap_sides
        self._augment = _augmentation(recipe)

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        sample = self._samples[index]
        passes = torch.from_numpy(sample.pixels())
        views = passes[torch.randint(len(passes), ())]
        views = self._augment(views.unsqueeze(1)).squeeze(1)  # all alike, so that the sides stay comparable
        labels = torch.tensor(sample.labels, dtype=torch.float32)
        if self._swap_sides and len(labels) == 2 and torch.rand(()) < 0.5:
            return views.roll(2, 0), labels.flip(0)
        return views, labels


class EpochSampler(Sampler[int]):
    """This draws one process's share of an epoch. If balanced, samples with and without cancer alternate."""

    def __init__(self, samples: Sequence[Sample], recipe: Recipe, rank: int = 0, processes: int = 1) -> None:
        cancer = np.array([any(sample.labels) for sample in samples])
        classes = [np.flatnonzero(cancer), np.flatnonzero(~cancer)]
        self._groups = classes if recipe.balanced and all(map(len, classes)) else [np.arange(len(samples))]
        self._rounds = math.ceil(max(map(len, self._groups)) / processes)
        self._seed, self._rank, self._processes, self._epoch = recipe.seed, rank, processes, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._rounds * len(self._groups)

    def __iter__(self) -> Iterator[int]:
        random = np.random.default_rng([self._seed, self._epoch])
        columns = [
            np.resize(random.permutation(group), self._rounds * self._processes) for group in self._groups
        ]
        return map(int, np.column_stack(columns)[self._rank :: self._processes].ravel())


def _augmentation(recipe: Recipe) -> v2.Compose:
    settings, height, width = recipe.augmentation, recipe.preprocessing.height, recipe.preprocessing.width
    aspect = width / height
    steps = [
        (settings.horizontal_flip, v2.RandomHorizontalFlip()),
        (settings.vertical_flip, v2.RandomVerticalFlip()),
        (
            settings.smallest_crop < 1,
            v2.RandomResizedCrop((height, width), (settings.smallest_crop, 1), (aspect * 0.9, aspect / 0.9)),
        ),
        (
            settings.degrees or settings.shift,
            v2.RandomAffine(
                settings.degrees, (settings.shift,) * 2, interpolation=InterpolationMode.BILINEAR
            ),
        ),
        (settings.jitter, v2.ColorJitter(settings.jitter, settings.jitter)),
        (settings.erasing, v2.RandomErasing(settings.erasing, (0.02, 0.1))),
    ]
    return v2.Compose([v2.Identity(), *(step for wanted, step in steps if wanted)])
