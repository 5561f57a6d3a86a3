"""A training epoch, beside a plain PyTorch loop."""

import subprocess
import time
from functools import partial

from benchmarks import baselines
from benchmarks.inputs import Study
from benchmarks.timing import compare
from fourview.data.manifest import Entry
from fourview.types import View
from fourview_training.data.samples import load_samples
from fourview_training.fitting.loop import Fitting
from fourview_training.fitting.trainers import make_trainer
from fourview_training.runs import Run

_EXAMS = 6


def epoch(options, folder):
    """An epoch of FV-Net on standard studies, with the run's recipe; validation is left out."""
    run, made = Run.load(options.run), Study(folder / "study")
    recipe = run.record.recipe
    entries = [
        Entry(str(number), "1", path, view, int(view.side == "L"))
        for number in range(_EXAMS)
        for view, path in zip(View, made.paths, strict=True)
    ]
    samples = load_samples(entries, run.card, folder / "cache")

    def ours():
        fitting = Fitting(run.network(), recipe, samples, samples[:1])
        make_trainer(1, recipe.mixed_precision, enable_checkpointing=False).fit(fitting)
        return time.perf_counter() - fitting.history[0].seconds

    def plain(mode):
        command = [*baselines.COMMAND, "epoch", options.run, mode, str(_EXAMS), *made.paths]
        seconds = float(subprocess.run(command, check=True, capture_output=True).stdout)
        return time.perf_counter() - seconds

    contenders = {
        "fourview": ours,
        "plain": partial(plain, "files"),
        "plain, views in memory": partial(plain, "memory"),
    }
    compare(f"{_EXAMS} exams", contenders, options.rounds)
