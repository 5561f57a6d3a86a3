"""Run a repository's newest models in this process."""

from pathlib import Path

from fourview.card import Card
from fourview.engines import Engine
from fourview.engines.runtimes import load_fastest
from fourview.pixels.pyramid import Pixels
from fourview.repository import newest_versions


class InProcessEngine(Engine):
    def __init__(self, repository: Path) -> None:
        folders = newest_versions(repository)
        self.cards = {name: Card.load(folder) for name, folder in folders.items()}
        self.runtimes = {name: load_fastest(folder) for name, folder in folders.items()}

    def _run(self, card: Card, views: Pixels) -> Pixels:
        return self.runtimes[card.model].run(views)["logit"]
