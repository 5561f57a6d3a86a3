"""A Triton model repository: MODEL/config.pbtxt names the live one of MODEL/VERSION/."""

import contextlib
import runpy
from importlib.resources import files
from pathlib import Path

from google.protobuf import text_format

from fourview.errors import FourviewError
from fourview.models.card import Card, Cards, by_preference, is_model_name
from fourview.models.checksums import CHECKSUMS_FILE, record_checksums, verify_checksums
from fourview.models.roles import Roles
from fourview.pixels.version import COMPATIBLE_VERSIONS, PREPROCESSING_VERSION

ONNX_FILE, FP16_FILE, PLAN_FILE = "model.onnx", "model.fp16.onnx", "model.plan"
CONFIG_FILE = "config.pbtxt"
INPUT = "views"
OUTPUTS = ("logit", "heatmap", "features")  # a graph may lack the last two
OUTSIDE = "fourview_outside"  # the key, in a graph's metadata, that marks it as wrapped

# Triton's own schema, loaded as a lone file: importing its package would add gRPC to every `fourview score`.
_ModelConfig = runpy.run_path(str(files("tritonclient") / "grpc" / "model_config_pb2.py"))["ModelConfig"]


def model_names(repository: Path) -> list[str]:
    """Return the names of the models that have a version, whatever their roles."""
    names = (folder.name for folder in repository.glob("*/"))
    return sorted(name for name in names if is_model_name(name) and versions(repository, name))


def live_models(repository: Path) -> list[str]:
    """Return the names of the models that have a config: those that are live or on standby."""
    names = (config.parent.name for config in repository.glob(f"*/{CONFIG_FILE}"))
    return sorted(filter(is_model_name, names))


def version_folder(repository: Path, card: Card) -> Path:
    return repository / card.model / card.version


def open_version(version: Path) -> Card:
    """Return the version's card, or raise FourviewError if it has changed or needs other preprocessing."""
    if (version / CHECKSUMS_FILE).exists() or Card.load(version).format > 1:
        verify_checksums(version)
    else:
        with contextlib.suppress(OSError):  # the folder may be read-only
            record_checksums(version)
    card = Card.load(version)
    if (card.model, card.version) != (version.parent.name, version.name):
        raise FourviewError(f"{version} holds the card of {card.model} version {card.version}")
    if card.preprocessing_version not in COMPATIBLE_VERSIONS:
        raise FourviewError(
            f"{card.model} version {card.version} needs version {card.preprocessing_version} of the "
            f"preprocessing, and this fourview has version {PREPROCESSING_VERSION}"
        )
    return card


def versions(repository: Path, model: str) -> list[Path]:
    """Return the model's version folders, oldest first."""
    folders = (repository / model).glob("[0-9]*")
    return sorted((folder for folder in folders if folder.name.isdecimal()), key=lambda f: int(f.name))


def earlier_versions(repository: Path, model: str, active: Path | None) -> list[Path]:
    """Return the versions that were live before the active one, the latest first."""
    found = {int(folder.name): folder for folder in versions(repository, model) if folder != active}
    history = Roles.load(repository).history.get(model)
    if history is None:  # before there were shadows, each version was made live in turn
        history = [number for number in reversed(found) if active and number < int(active.name)]
    return [found[number] for number in history if number in found]


def active_versions(repository: Path) -> dict[str, Path]:
    """Return the folder of the version that each live model was given, whether it works or not."""
    roles, models = Roles.load(repository), live_models(repository)
    live = [model for model in models if set(roles.successors(model)).isdisjoint(models)]
    if not live:
        raise FourviewError(
            f"{repository} holds no model that is live; add one with `fourview export RUN --repository DIR`, "
            "or see `fourview models`"
        )
    return {model: active_version(repository, model) for model in live}


def active_cards(repository: Path) -> Cards:
    """Return the cards of the active versions."""
    return by_preference({model: open_version(path) for model, path in active_versions(repository).items()})


def active_version(repository: Path, model: str) -> Path:
    """Return the folder of the version that the model's config names."""
    config = repository / model / CONFIG_FILE
    remedy = "use `fourview export` or `rollback --to`"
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
