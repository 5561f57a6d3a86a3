"""A Triton model repository: MODEL/config.pbtxt names the active one of MODEL/VERSION/."""

import re
from pathlib import Path

from fourview.errors import FourviewError
from fourview.models.card import MODELS, Card, ModelName

ONNX_FILE, FP16_FILE, PLAN_FILE = "model.onnx", "model.fp16.onnx", "model.plan"
CONFIG_FILE = "config.pbtxt"
INPUT = "views"
OUTPUTS = ("logit", "heatmap", "features")
MAX_BATCH = 8

_ACTIVE = re.compile(r"^\s*versions: \[(\d+)\]$", re.MULTILINE)


def versions(repository: Path, model: ModelName) -> list[Path]:
    """Oldest first."""
    folders = (repository / model).glob("[0-9]*")
    return sorted((folder for folder in folders if folder.name.isdecimal()), key=lambda f: int(f.name))


def active_versions(repository: Path) -> dict[ModelName, Path]:
    active = {}
    for model in MODELS:
        if (config := repository / model / CONFIG_FILE).exists():
            match = _ACTIVE.search(config.read_text())
            if not (match and (repository / model / match[1]).is_dir()):
                raise FourviewError(
                    f"{config} names no version that exists; use `fourview export` or `rollback`"
                )
            active[model] = repository / model / match[1]
    if not active:
        raise FourviewError(
            f"{repository} holds no model; add one with `fourview export RUN --repository DIR`"
        )
    return active


def active_cards(repository: Path) -> dict[ModelName, Card]:
    return {model: Card.load(folder) for model, folder in active_versions(repository).items()}
