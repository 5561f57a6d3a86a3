"""The repository that Triton serves: a private copy of the active versions that have passed their trial."""

import logging
import shutil
from pathlib import Path

from fourview.errors import FourviewError
from fourview.models.card import Card, ModelName
from fourview.models.repository import active_cards, versions
from fourview.triton.config import STUDY_MODEL, study_config, write_config
from fourview.triton.installation import install_backend
from fourview.triton.targets import Target, targets

log = logging.getLogger(__name__)


class Stage:
    def __init__(self, source: Path, scratch: Path, cache: Path) -> None:
        self.folder = scratch / "models"
        self._source, self._cache = source, cache
        self._seen = active_cards(source)
        self._served: dict[ModelName, Card] = {}
        install_backend("study", self.folder / STUDY_MODEL / "1")
        write_config(study_config(), self.folder / STUDY_MODEL)
        for card in self._seen.values():
            *faster, plain = self._targets(card)  # Triton's own start is the plain form's trial
            self._serve(_first_to_pass(faster) or plain)

    def update(self) -> None:
        """Try each newly activated version once. The one in service stays if it fails."""
        seen, self._seen = self._seen, active_cards(self._source)
        for model, card in self._seen.items():
            if card in (seen.get(model), self._served.get(model)):
                continue
            if target := _first_to_pass(self._targets(card)):
                self._serve(target)
            else:
                log.error(
                    "keeping the version in service: %s version %s fails its trial", model, card.version
                )

    def _targets(self, card: Card) -> list[Target]:
        return targets(self._source / card.model / card.version, self._cache)

    def _serve(self, target: Target) -> None:
        card = target.stage(self.folder)
        kept = {
            card.version,
            self._served.get(card.model, card).version,
        }  # the old one may still be answering
        for version in versions(self.folder, card.model):
            if version.name not in kept:
                shutil.rmtree(version)
        self._served[card.model] = card
        log.info("now serving %s version %s as %s", card.model, card.version, target.form)


def _first_to_pass(candidates: list[Target]) -> Target | None:
    for target in candidates:
        try:
            with target.trial():
                return target
        except (FourviewError, OSError) as error:
            log.warning("not using %s as %s: %s", target.version, target.form, error)
    return None
