"""A training epoch, beside a plain PyTorch loop."""

import time
from functools import partial

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader

from benchmarks import baselines
from benchmarks.inputs import Study
from benchmarks.timing import compare
from fourview.image import VIEWS
from fourview.manifest import Entry
from fourview_training.fitting import Fitting
from fourview_training.runs import Run
from fourview_training.samples import load_samples
from fourview_training.trainers import make_trainer

_EXAMS = 6


def epoch(options, folder):
    """An epoch of FV-Net on standard studies, with the run's recipe; validation is left out."""
    run, made = Run.load(options.run), Study(folder / "study")
    recipe = run.record.recipe
    entries = [
        Entry(str(number), "1", path, view, int(view[0] == "L"))
        for number in range(_EXAMS)
        for view, path in zip(VIEWS, made.paths, strict=True)
    ]
    samples = load_samples(entries, run.card, folder / "cache")

    def ours():
        fitting = Fitting(run.network(), recipe, samples, samples[:1])
        make_trainer(1, recipe.mixed_precision, enable_checkpointing=False).fit(fitting)
        return time.perf_counter() - fitting.history[0].seconds

    def plain(views, exams):
        """The same layers are frozen. There is no augmentation and no contrastive loss."""
        network = baselines.literal_network(options.run).train()
        optimizer = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], 1e-5)
        started = time.perf_counter()
        for batch in DataLoader(exams, recipe.batch_size, num_workers=2, collate_fn=views):
            labels = torch.tensor([[1.0, 0.0]] * len(batch))
            binary_cross_entropy_with_logits(network(batch), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        return started

    def read(exams):
        return torch.from_numpy(np.array([baselines.exam_views(paths) for paths in exams]))

    contenders = {
        "fourview": ours,
        "plain": partial(plain, read, [made.paths] * _EXAMS),
        "plain, views in memory": partial(plain, torch.cat, [read([made.paths])] * _EXAMS),
    }
    compare(f"{_EXAMS} exams", contenders, options.rounds)
