"""Work out which versions should be in service: those that were chosen, or else the last good ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fourview.errors import FourviewError
from fourview.models.card import Card, Cards, by_preference
from fourview.models.failures import Failure, remembered_failure
from fourview.models.repository import active_version, earlier_versions, live_models, open_version
from fourview.models.roles import Role, Roles


@dataclass(frozen=True)
class Lineup:
    """The versions in each role, by model, and why any that was chosen is not among them."""

    live: Cards = field(default_factory=dict)
    shadows: Cards = field(default_factory=dict)
    failures: tuple[Failure, ...] = ()

    @property
    def cards(self) -> list[Card]:
        return [*self.live.values(), *self.shadows.values()]


def read_lineup(
    repository: Path, in_service: Lineup | None = None, set_aside: Mapping[Path, str] | None = None
) -> Lineup:
    """Return what should be served, whatever is wrong with the repository.

    What is `in_service` is known to work, and stays unless it has a sound replacement. `set_aside` gives
    the folders of the versions that cannot be served just now, with the reasons.
    """
    in_service = in_service or Lineup()
    try:
        return _LineupReader(repository, in_service, set_aside or {}).read()
    except (FourviewError, OSError) as error:
        failure = Failure(model="", version="", role="live", reason=str(error))
        return Lineup(in_service.live, in_service.shadows, (failure,))


class _LineupReader:
    def __init__(self, repository: Path, in_service: Lineup, set_aside: Mapping[Path, str]) -> None:
        self._repository, self._in_service, self._set_aside = repository, in_service, set_aside
        self._roles = Roles.load(repository)
        self._failures: list[Failure] = []

    def read(self) -> Lineup:
        live: dict[str, Card] = {}
        # A model on standby comes after its successors, since it serves only if none of them can.
        for model in sorted(live_models(self._repository), key=lambda m: len(self._roles.successors(m))):
            if live.keys().isdisjoint(self._roles.successors(model)) and (card := self._last_good(model)):
                live[model] = card
        shadows = {
            model: card
            for model, number in self._roles.shadows.items()
            if (card := self._open(self._repository / model / str(number), "shadow"))
        }
        return Lineup(by_preference(live or self._in_service.live), shadows, tuple(self._failures))

    def _last_good(self, model: str) -> Card | None:
        chosen = None
        try:
            chosen = active_version(self._repository, model)
        except (FourviewError, OSError) as error:
            self._failures.append(Failure(model=model, version="", role="live", reason=str(error)))
            if model in self._in_service.live:
                return self._in_service.live[model]
        for version in filter(None, (chosen, *earlier_versions(self._repository, model, chosen))):
            if card := self._open(version, "live"):
                return card
        return self._in_service.live.get(model)

    def _open(self, version: Path, role: Role) -> Card | None:
        """Return the version's card if it can be served, and note any fault."""
        model, number = version.parent.name, version.name
        loaded = next((c for c in self._in_service.cards if (c.model, c.version) == (model, number)), None)
        try:
            card = open_version(version)
            if card == loaded:
                return card
            if loaded and card.format == 1:  # in a read-only folder, it has no checksums
                raise FourviewError(f"the card in {version} was edited; a version is immutable")
            if reason := remembered_failure(version) or self._set_aside.get(version):
                raise FourviewError(reason)
        except (FourviewError, OSError) as error:
            self._failures.append(Failure(model=model, version=number, role=role, reason=str(error)))
            return loaded
        return card
