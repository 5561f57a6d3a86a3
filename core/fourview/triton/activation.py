"""Choose which version of a model is in service."""

from pathlib import Path

from fourview.errors import FourviewError
from fourview.models.card import Card, ModelName
from fourview.models.repository import active_versions, versions
from fourview.triton.config import onnx_config, write_config


def activate(version: Path) -> Card:
    """Make this version folder its model's active one, and return its card."""
    card = Card.load(version)
    write_config(onnx_config(card), version.parent)
    return card


def roll_back(repository: Path, model: ModelName, number: int | None = None) -> Card:
    """Activate that version, or else the one before the active one."""
    found = versions(repository, model)
    if number is None and (active := active_versions(repository).get(model)):
        candidates = found[: found.index(active)]
    else:
        candidates = [folder for folder in found if folder.name == str(number)]
    if not candidates:
        names = ", ".join(folder.name for folder in found) or "none"
        raise FourviewError(
            f"{model} has no {f'version {number}' if number else 'earlier version'}; it has {names}"
        )
    return activate(candidates[-1])
