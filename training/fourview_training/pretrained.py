"""Read and write the folder that `fourview pretrain` makes, and `fourview train --init` takes."""

from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError
from safetensors.torch import load_file, save_file
from torch import nn

from fourview.errors import FourviewError
from fourview.types import Frozen
from fourview_training.models.backbone import Backbone
from fourview_training.recipes.jigsaw import JigsawSettings

_RECORD, _WEIGHTS = "pretraining.json", "backbone.safetensors"


class Pretrained(Frozen):
    format: Literal[1] = 1
    settings: JigsawSettings
    seen_patients: tuple[str, ...]  # hashed
    puzzle_accuracy: float | None

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / _RECORD).read_bytes())
        except (FileNotFoundError, ValidationError):
            raise FourviewError(
                f"{folder} is not a run of `fourview pretrain` that this version reads"
            ) from None

    def save(self, folder: Path, backbone: Backbone) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_file(
            {name: value.contiguous() for name, value in backbone.state_dict().items()}, folder / _WEIGHTS
        )
        (folder / _RECORD).write_text(self.model_dump_json(indent=2) + "\n")


def is_pretraining_run(folder: Path) -> bool:
    return (folder / _RECORD).exists()


def load_backbones(network: nn.Module, folder: Path) -> None:
    """Give each of the network's backbones the pre-trained weights."""
    for backbone in (module for module in network.modules() if isinstance(module, Backbone)):
        try:
            backbone.load_state_dict(load_file(folder / _WEIGHTS))
        except RuntimeError:
            raise FourviewError(
                f"the weights in {folder} do not fit this backbone at this view size"
            ) from None
