"""Describe every version in a repository."""

from pathlib import Path
from typing import Literal

from fourview.errors import FourviewError
from fourview.models.card import Takes
from fourview.models.failures import remembered_failure
from fourview.models.lineup import read_lineup
from fourview.models.repository import active_version, live_models, model_names, open_version, versions
from fourview.models.roles import Role, Roles
from fourview.types import Frozen

ListedRole = Role | Literal["standby"]


class ListedVersion(Frozen):
    """A version, with the role in which a service would start it. A damaged one shows only its failure."""

    model: str
    version: str
    role: ListedRole | None = None
    failure: str | None = None
    takes: Takes | None = None
    threshold: float | None = None
    calibrated: bool = False
    prevalence: float | None = None
    demo: bool = False
    precisions: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


def list_versions(repository: Path) -> list[ListedVersion]:
    """Return every version, by model and oldest first, and then any fault that is no one version's."""
    if not (models := model_names(repository)):
        raise FourviewError(f"{repository} holds no model")
    lineup, recorded = read_lineup(repository), Roles.load(repository)
    roles: dict[tuple[str, str], ListedRole] = {}
    for model in recorded.replaced_by.keys() & live_models(repository):
        roles[model, active_version(repository, model).name] = "standby"
    roles |= {(card.model, card.version): "shadow" for card in lineup.shadows.values()}
    roles |= {(card.model, card.version): "live" for card in lineup.live.values()}
    listed = [
        _describe(version, roles.get((model, version.name)))
        for model in models
        for version in versions(repository, model)
    ]
    faults = (failure for failure in lineup.failures if not failure.version)
    return listed + [ListedVersion(model=fault.model, version="", failure=fault.reason) for fault in faults]


def _describe(version: Path, role: ListedRole | None) -> ListedVersion:
    try:
        card = open_version(version)
    except (FourviewError, OSError) as error:
        return ListedVersion(model=version.parent.name, version=version.name, failure=str(error))
    return ListedVersion(
        **{name: value for name, value in card if name in ListedVersion.model_fields},
        role=role,
        failure=remembered_failure(version),
        outputs=tuple(card.output_shapes),
    )
