"""A Triton model repository: MODEL/config.pbtxt names the active one of MODEL/VERSION/."""

import runpy
from importlib.resources import files
from pathlib import Path

from google.protobuf import text_format

from fourview.errors import FourviewError
from fourview.models.card import MODELS, Card, ModelName

ONNX_FILE, FP16_FILE, PLAN_FILE = "model.onnx", "model.fp16.onnx", "model.plan"
CONFIG_FILE = "config.pbtxt"
INPUT = "views"
OUTPUTS = ("logit", "heatmap", "features")
MAX_BATCH = 8

# Triton's own schema, loaded as a lone file: importing its package would add gRPC to every `fourview score`.
_ModelConfig = runpy.run_path(str(files("tritonclient") / "grpc" / "model_config_pb2.py"))["ModelConfig"]


def versions(repository: Path, model: ModelName) -> list[Path]:
    """Return the model's version folders, oldest first."""
    folders = (repository / model).glob("[0-9]*")
    return sorted((folder for folder in folders if folder.name.isdecimal()), key=lambda f: int(f.name))


def active_versions(repository: Path) -> dict[ModelName, Path]:
    """Return the folder of each model's active version."""
    configs = {model: repository / model / CONFIG_FILE for model in MODELS}
    active = {model: _active_version(config) for model, config in configs.items() if config.exists()}
    if not active:
        raise FourviewError(
            f"{repository} holds no model; add one with `fourview export RUN --repository DIR`"
        )
    return active


def active_cards(repository: Path) -> dict[ModelName, Card]:
    """Return the card of each model's active version."""
    return {model: Card.load(folder) for model, folder in active_versions(repository).items()}


def _active_version(config: Path) -> Path:
    remedy = "use `fourview export` or `rollback`"
    try:
        parsed = text_format.Parse(
            config.read_text("utf-8-sig", "replace"), _ModelConfig(), allow_unknown_field=True
        )
    except text_format.ParseError as error:
        raise FourviewError(f"{config} is not a Triton config ({error}); {remedy}") from None
    folders = [config.with_name(str(number)) for number in parsed.version_policy.specific.versions]
    if len(folders) > 1:
        raise FourviewError(f"{config} names {len(folders)} versions, not one; {remedy}")
    if not (folders and folders[0].is_dir()):
        raise FourviewError(f"{config} names no version that exists; {remedy}")
    return folders[0]
