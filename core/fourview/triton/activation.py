"""Add versions to a repository, and give them their roles. A running service follows."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fourview.errors import FourviewError
from fourview.models.card import Card
from fourview.models.checksums import record_checksums
from fourview.models.failures import remembered_failure
from fourview.models.lineup import read_lineup
from fourview.models.listing import ListedRole
from fourview.models.repository import (
    CONFIG_FILE,
    active_version,
    earlier_versions,
    live_models,
    model_names,
    open_version,
    versions,
)
from fourview.models.roles import Roles
from fourview.triton.config import onnx_config, write_config


@contextmanager
def staging_folder(repository: Path) -> Iterator[Path]:
    """Yield an empty folder in which to make a version. It is removed unless `add_version` takes it."""
    repository.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=repository) as scratch:
        (staged := Path(scratch) / "version").mkdir()
        yield staged


def add_version(repository: Path, graphs: Path, card: Card, shadow: bool = False) -> Card:
    """Move the folder `graphs` into the repository as the model's next version, and return its card.

    The folder must lie on the repository's file system. The version becomes live, or else the model's shadow.
    """
    with _locked(repository) as roles:
        version = _move_in(repository, graphs, card)
        return _make_shadow(version, roles) if shadow else _make_live(version, roles)


def add_successor(
    repository: Path, graphs: Path, card: Card, predecessor: int, shadow: bool = False
) -> tuple[Card, ListedRole | None]:
    """Add a version as `add_version` does, but in its predecessor's role, unless it is to be the shadow."""
    with _locked(repository) as roles:
        model = card.model
        is_active = model in live_models(repository) and active_version(repository, model).name == str(
            predecessor
        )
        version = _move_in(repository, graphs, card)
        if shadow or (roles.shadows.get(model) == predecessor and not is_active):
            return _make_shadow(version, roles), "shadow"
        if not is_active:
            return Card.load(version), None
        standby = model in roles.replaced_by
        return _make_live(version, roles, standby=standby), "standby" if standby else "live"


def promote(
    repository: Path, model: str, number: int | None = None, take_over: bool | None = None
) -> tuple[Card, list[str]]:
    """Make that version live: by default the shadow. Return its card, and the models that go on standby.

    To take over is to replace each live model that takes as much of an exam, or more. By default, a model
    does so unless it is live already.
    """
    with _locked(repository) as roles:
        require_model(repository, model)
        live = read_lineup(repository).live
        if number is None and model not in roles.shadows and model in live and not take_over:
            raise FourviewError(f"{model} is live already, and has no shadow; see --version and --take-over")
        if number is None:
            number = roles.shadows.get(model) or next(iter(roles.history.get(model, ())), None)
            chosen = (
                find_version(repository, model, number) if number else _active_or_newest(repository, model)
            )
            if reason := _fault(chosen):
                raise FourviewError(f"{reason}; to try it again, give --version {chosen.name}")
        else:
            chosen = find_version(repository, model, number)
        card, replaced = open_version(chosen), []
        if take_over or (take_over is None and model not in live):
            replaced = [name for name, other in live.items() if name != model and other.rank <= card.rank]
            roles.replaced_by |= dict.fromkeys(replaced, model)
        flagging = [name for name in (*replaced, model) if name in live and live[name].threshold is not None]
        if card.threshold is None and flagging and not take_over:
            raise FourviewError(
                f"version {card.version} has no threshold, so unlike {flagging[0]} it would flag nothing: "
                "calibrate it first, or give --take-over"
            )
        return _make_live(chosen, roles, forget_history=bool(replaced)), replaced


def roll_back(repository: Path, model: str, number: int | None = None) -> list[Card]:
    """Make that version live, or else the earlier one that was live last and has not failed.

    A model that has none gives way to those that it took over from. Return the cards that become live.
    """
    with _locked(repository) as roles:
        require_model(repository, model)
        if number is not None:
            return [_make_live(find_version(repository, model, number), roles, undo=True)]
        if model not in live_models(repository) or model in roles.replaced_by:
            raise FourviewError(f"{model} is not live; `fourview models promote {model}` makes it so")
        active = active_version(repository, model)
        for version in earlier_versions(repository, model, active):
            if not _fault(version):
                return [_make_live(version, roles, undo=True)]
        if not (predecessors := [name for name, by in roles.replaced_by.items() if by == model]):
            raise FourviewError(f"{model} has no earlier version; {_describe_versions(repository, model)}")
        _end_live_role(repository, model, roles)
        return [card for name, card in read_lineup(repository).live.items() if name in predecessors]


def retire(repository: Path, model: str, shadow: bool = False) -> None:
    """End the model's live role, or its shadow. Its versions stay in the repository."""
    with _locked(repository) as roles:
        require_model(repository, model)
        if shadow:
            if roles.shadows.pop(model, None) is None:
                raise FourviewError(f"{model} has no shadow")
            roles.save(repository)
        elif model not in live_models(repository):
            raise FourviewError(f"{model} is not live; to end its shadow, give --shadow")
        elif live_models(repository) == [model]:
            raise FourviewError(f"{model} is the only live model; promote another first")
        else:
            _end_live_role(repository, model, roles)


@contextmanager
def _locked(repository: Path) -> Iterator[Roles]:
    """Yield the roles, while no other command can change them."""
    descriptor = os.open(repository, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Roles.load(repository)
    finally:
        os.close(descriptor)


def _move_in(repository: Path, graphs: Path, card: Card) -> Path:
    """Make the folder the model's next version, which has no role yet, and return where it now lies."""
    number = max((int(folder.name) for folder in versions(repository, card.model)), default=0) + 1
    Card.model_validate(dict(card) | {"format": 2, "version": str(number)}).save(graphs)
    record_checksums(graphs)
    (repository / card.model).mkdir(exist_ok=True)
    return graphs.rename(repository / card.model / str(number))


def _make_shadow(version: Path, roles: Roles) -> Card:
    roles.shadows[version.parent.name] = int(version.name)
    roles.save(version.parents[1])
    return Card.load(version)


def _make_live(
    version: Path, roles: Roles, forget_history: bool = False, standby: bool = False, undo: bool = False
) -> Card:
    """With `undo`, the versions that were made live since this one leave the history, and never return."""
    card, number, repository = open_version(version), int(version.name), version.parents[1]
    before = []
    if card.model in live_models(repository) and not forget_history:
        active = None
        with suppress(FourviewError):  # a damaged config is about to be replaced
            active = active_version(repository, card.model)
        before = [int(v.name) for v in (active, *earlier_versions(repository, card.model, active)) if v]
    if undo and number in before:
        before = before[before.index(number) :]
    roles.history[card.model] = list(dict.fromkeys([number, *before]))
    activations = roles.activations.setdefault(card.model, {})
    activations[number] = activations.get(number, 0) + 1
    if not standby:
        roles.replaced_by.pop(card.model, None)
    if roles.shadows.get(card.model) == number:
        del roles.shadows[card.model]
    roles.save(repository)
    write_config(onnx_config(card), version.parent)
    return card


def _end_live_role(repository: Path, model: str, roles: Roles) -> None:
    """Remove the model's config. Those that it took over from return, unless it was on standby itself."""
    (repository / model / CONFIG_FILE).unlink()
    successor = roles.replaced_by.pop(model, None)
    replaced_by = {name: successor if by == model else by for name, by in roles.replaced_by.items()}
    roles.replaced_by = {name: by for name, by in replaced_by.items() if by}
    roles.save(repository)


def require_model(repository: Path, model: str) -> None:
    if model not in (names := model_names(repository)):
        raise FourviewError(f"{repository} has no model {model!r}; it has {', '.join(names) or 'none'}")


def find_version(repository: Path, model: str, number: int) -> Path:
    if not (version := repository / model / str(number)).is_dir():
        raise FourviewError(f"{model} has no version {number}; {_describe_versions(repository, model)}")
    return version


def _active_or_newest(repository: Path, model: str) -> Path:
    if model in live_models(repository):
        return active_version(repository, model)
    return versions(repository, model)[-1]


def _fault(version: Path) -> str | None:
    """Return why the version is known not to work, if it is."""
    try:
        open_version(version)
    except (FourviewError, OSError) as error:
        return str(error)
    return remembered_failure(version)


def _describe_versions(repository: Path, model: str) -> str:
    names = (f"{v.name} (failed)" if _fault(v) else v.name for v in versions(repository, model))
    return f"it has {', '.join(names)}"
