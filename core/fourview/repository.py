"""The layout of a Triton model repository: REPOSITORY/MODEL/VERSION/{model.onnx, card.json}."""

from pathlib import Path

from fourview.card import MODELS, ModelName
from fourview.errors import FourviewError

ONNX_FILE = "model.onnx"
CONFIG_FILE = "config.pbtxt"
INPUT = "views"
OUTPUTS = ("logit", "heatmap", "features")
MAX_BATCH = 8


def versions(repository: Path, model: ModelName) -> list[Path]:
    """Oldest first."""
    folders = (repository / model).glob("[0-9]*")
    return sorted((folder for folder in folders if folder.name.isdecimal()), key=lambda f: int(f.name))


def newest_versions(repository: Path) -> dict[ModelName, Path]:
    newest = {model: found[-1] for model in MODELS if (found := versions(repository, model))}
    if not newest:
        raise FourviewError(
            f"{repository} holds no model; add one with `fourview export RUN --repository DIR`"
        )
    return newest
