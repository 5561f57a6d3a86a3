"""Start training from an earlier run's weights, as `train --init` does."""

import hashlib
from pathlib import Path

from safetensors.torch import load_file

from fourview.errors import FourviewError
from fourview_training import runs
from fourview_training.models.network import Network
from fourview_training.pretrained import Pretrained, is_pretraining_run, load_backbones
from fourview_training.recipes.recipe import Recipe
from fourview_training.runs import ParentRun, Run


def read_start(folder: Path, model: str, recipe: Recipe) -> tuple[Pretrained | ParentRun, Recipe]:
    """Return what the new run records of its start, and the recipe to train with."""
    if is_pretraining_run(folder):
        pretrained = Pretrained.load(folder)
        update = {"backbone": pretrained.settings.backbone, "pretrained": True}
        return pretrained, recipe.model_copy(update=update)
    if not (runs.is_finished(folder) or runs.fold_folders(folder)):
        raise FourviewError(f"{folder} is not a finished run of `fourview train` or `fourview pretrain`")
    run = Run.load(folder)
    _require_same_network(run, model, recipe)
    inherited = run.record.init.seen_patients if run.record.init else ()
    parent = ParentRun(
        folder=str(folder.resolve()),
        weights_sha256=hashlib.sha256((folder / runs.WEIGHTS_FILE).read_bytes()).hexdigest(),
        demo=run.card.demo,
        sources=run.card.sources,
        seen_patients=tuple(sorted({*run.record.seen_patients, *inherited})),
    )
    return parent, recipe


def load_start_weights(network: Network, folder: Path) -> None:
    """Give the network all of a trained run's weights, or the backbone of a pre-training run."""
    if is_pretraining_run(folder):
        load_backbones(network, folder)
        return
    try:
        network.load_state_dict(load_file(folder / runs.WEIGHTS_FILE))
    except RuntimeError:
        raise FourviewError(f"the weights in {folder} do not fit this network at this view size") from None


def _require_same_network(run: Run, model: str, recipe: Recipe) -> None:
    if run.record.model != model:
        raise FourviewError(f"{run.folder} is a run of {run.record.model}, so {model} cannot start from it")
    settings = ["backbone"]
    if model == "fvnet":
        settings += ["attention", "attention_heads"]
    for name in settings:
        theirs, ours = getattr(run.record.recipe, name), getattr(recipe, name)
        if theirs != ours:
            raise FourviewError(
                f"{run.folder} was trained with {name}={theirs}, but this recipe has {name}={ours}; "
                "to use the run's own settings, leave out --recipe and that --set"
            )
