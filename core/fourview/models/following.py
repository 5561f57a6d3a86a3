"""Follow a repository's active versions while its models are in service."""

import logging
from collections.abc import Callable
from pathlib import Path

from fourview.errors import FourviewError
from fourview.models.card import Card
from fourview.models.repository import active_cards

log = logging.getLogger(__name__)


class VersionFollower:
    """Keep track of the versions in service, which begin as the active ones."""

    def __init__(self, repository: Path) -> None:
        self._repository = repository
        self.in_service = active_cards(repository)
        self._last_tried = dict(self.in_service)

    def follow(self, put_in_service: Callable[[Card], None]) -> None:
        """Offer each newly activated version to `put_in_service`, once.

        If that raises FourviewError, the version is at fault, and the one in service stays. Any other error
        is passed on, and the next call offers the version again.
        """
        for model, card in active_cards(self._repository).items():
            if card not in (self._last_tried.get(model), self.in_service.get(model)):
                try:
                    put_in_service(card)
                except FourviewError as error:
                    log.error("keeping the version in service: %s", error)
                else:
                    self.in_service = self.in_service | {model: card}
            self._last_tried[model] = card
