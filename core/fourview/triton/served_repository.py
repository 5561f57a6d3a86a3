"""The repository that Triton serves: a private copy of the versions that have passed their trial."""

import logging
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from fourview.engines.runtimes import load_fastest
from fourview.errors import FourviewError
from fourview.models.card import STUDY_MODEL, Card
from fourview.models.failures import Failure
from fourview.models.lineup import Lineup
from fourview.models.repository import version_folder, versions
from fourview.models.version_follower import VersionFollower
from fourview.triton.cleanup import start_cleanup_process
from fourview.triton.config import SHADOW_SUFFIX, study_config, write_config
from fourview.triton.installation import install_backend
from fourview.triton.scratch import ScratchFolder
from fourview.triton.targets import Target, targets

log = logging.getLogger(__name__)


class ServedRepository:
    """The copy lies in the temporary folder. `update` may run in one thread, and the rest in others.

    `loaded` returns the live versions that Triton has loaded. Shadows are added only once it has them all,
    since Triton would not start with a broken one.
    """

    def __init__(self, source: Path, plan_cache: Path, loaded: Callable[[], list[Card]]) -> None:
        self._source, self._plan_cache, self._loaded = source, plan_cache, loaded
        self._follower = VersionFollower(source, self._choose_target, self._serve)
        self._lock = threading.RLock()
        self._targets: dict[Path, Target] = {}  # by version folder
        self._served: dict[str, Card] = {}  # by the name that Triton knows
        self._failures: tuple[Failure, ...] = ()
        self._start_is_trial = True
        self._make_folder()
        try:
            self._follower.follow(with_shadows=False)
        except BaseException:
            self.close()
            raise
        self._start_is_trial = False

    @property
    def folder(self) -> Path:
        return self._scratch.path / "models"

    def update(self) -> None:
        """Give each version that has a new role a trial, and serve it if it passes."""
        self._follower.follow()

    def try_each(self) -> None:
        """Find out which versions kept Triton from starting, and go back to the last good ones."""
        for name, card in self._served.copy().items():
            self._remove(name)
            self._follower.withdraw(card)
        self._follower.follow(with_shadows=False)

    def shadows(self) -> list[Card]:
        return [card for name, card in self._served.copy().items() if name.endswith(SHADOW_SUFFIX)]

    def withdraw(self, shadow: Card, error: Exception) -> None:
        """Unload a shadow that has stopped working. It gets another trial later."""
        with self._lock:
            if shadow in self.shadows():
                self._follower.withdraw(shadow, error)
                self._remove(shadow.model + SHADOW_SUFFIX)

    def has_lost_files(self) -> bool:
        with self._lock:
            return bool(self._scratch.lost_files())

    def prepare_restart(self) -> None:
        """Leave the live versions alone in `folder`, which is made anew if it has lost files."""
        with self._lock:
            live = {name: card for name, card in self._served.items() if name == card.model}
            if not self.has_lost_files():
                for name in self._served.keys() - live.keys():
                    self._remove(name)
                return
            self.close()
            self._make_folder()
            for name, card in live.items():
                try:
                    self._copy(name, card)
                except (FourviewError, OSError) as error:
                    self._follower.withdraw(card, error)

    def close(self) -> None:
        """Remove the copy."""
        if self._cleanup.returncode is None:
            self._cleanup.communicate()

    def _make_folder(self) -> None:
        self._scratch, self._served = ScratchFolder("fourview-models-"), {}
        self._cleanup = start_cleanup_process(self._scratch.path)
        try:
            with self._scratch.changing():
                install_backend("study", self.folder / STUDY_MODEL / "1")
                write_config(study_config(self._failures), self.folder / STUDY_MODEL)
        except BaseException:
            self.close()
            raise

    def _choose_target(self, card: Card) -> None:
        """Find the fastest form that passes. At first, the plainest needs no trial: Triton's start is one."""
        version = version_folder(self._source, card)
        *faster, plainest = targets(version, self._plan_cache)
        if not (target := _first_to_pass(faster)) and not self._start_is_trial:
            try:
                with plainest.trial():
                    pass
            except FourviewError as error:
                load_fastest(version)  # which raises BadVersionError if the version is at fault
                raise type(error)(f"{card.model} version {card.version} fails its trial: {error}") from None
        self._targets[version] = target or plainest

    def _serve(self, lineup: Lineup) -> None:
        """Make the copy hold the lineup. A model is removed only once those that replace it have loaded."""
        wanted = dict(lineup.live) | {model + SHADOW_SUFFIX: card for model, card in lineup.shadows.items()}
        with self._lock:
            if lineup.failures != self._failures:
                write_config(study_config(lineup.failures), self.folder / STUDY_MODEL)
                self._failures = lineup.failures
            self._copy_changed(dict(lineup.live))
        if wanted != self._served and all(map(self._loaded().__contains__, lineup.live.values())):
            with self._lock:
                for name in self._served.keys() - wanted.keys():
                    self._remove(name)
                self._copy_changed(wanted)

    def _copy_changed(self, cards: dict[str, Card]) -> None:
        for name, card in cards.items():
            if self._served.get(name) != card:
                self._copy(name, card)

    def _copy(self, name: str, card: Card) -> None:
        target = self._targets[version_folder(self._source, card)]
        with self._scratch.changing():
            target.copy_into(self.folder, name)
            previous = self._served.get(name, card)  # which may still be answering requests
            self._served[name] = card
            for version in versions(self.folder, name):
                if version.name not in (card.version, previous.version):
                    shutil.rmtree(version)
        log.info("now serving %s version %s as %s", name, card.version, target.form)

    def _remove(self, name: str) -> None:
        """Remove the model at one stroke, so that Triton never sees a part of it."""
        with self._scratch.changing(), tempfile.TemporaryDirectory(dir=self._scratch.path) as removed:
            (self.folder / name).rename(Path(removed) / name)
            del self._served[name]


def _first_to_pass(candidates: list[Target]) -> Target | None:
    for target in candidates:
        try:
            with target.trial():
                return target
        except (FourviewError, OSError) as error:
            log.warning("not using %s as %s: %s", target.version, target.form, error)
    return None
