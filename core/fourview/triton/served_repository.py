"""The repository that Triton serves: a private copy of the active versions that have passed their trial."""

import logging
import shutil
import threading
from pathlib import Path

from fourview.errors import FourviewError
from fourview.models.card import Card, ModelName
from fourview.models.following import VersionFollower
from fourview.models.repository import active_versions, versions
from fourview.triton.cleanup import start_cleanup_process
from fourview.triton.config import STUDY_MODEL, study_config, write_config
from fourview.triton.installation import install_backend
from fourview.triton.scratch import ScratchFolder
from fourview.triton.targets import Target, targets

log = logging.getLogger(__name__)


class ServedRepository:
    """The copy lies in the temporary folder. `update` may run in one thread, and the rest in another."""

    def __init__(self, source: Path, plan_cache: Path) -> None:
        self._source, self._plan_cache = source, plan_cache
        self._follower = VersionFollower(source)
        self._lock = threading.Lock()
        self._served: dict[ModelName, Target] = {
            model: self._first_target(source / model / card.version)
            for model, card in self._follower.in_service.items()
        }
        self._copy_all()

    @property
    def folder(self) -> Path:
        return self._scratch.path / "models"

    def update(self) -> None:
        """Give each newly activated version a trial, and serve it if it passes."""
        self._follower.follow(self._put_in_service)

    def has_lost_files(self) -> bool:
        with self._lock:
            return bool(self._scratch.lost_files())

    def restore(self) -> None:
        """Copy the versions in service to a new `folder`. The active version replaces one that is gone."""
        with self._lock:
            self.close()
            for model, target in self._served.items():
                if not target.version.is_dir():
                    self._served[model] = self._first_target(active_versions(self._source)[model])
            self._copy_all()

    def close(self) -> None:
        """Remove the copy."""
        if self._cleanup.returncode is None:
            self._cleanup.communicate()

    def _first_target(self, version: Path) -> Target:
        """Return the form to start with. The plainest needs no trial, since Triton's own start is one."""
        *faster, plainest = targets(version, self._plan_cache)
        return _first_to_pass(faster) or plainest

    def _copy_all(self) -> None:
        self._scratch = ScratchFolder("fourview-models-")
        self._cleanup = start_cleanup_process(self._scratch.path)
        try:
            with self._scratch.changing():
                install_backend("study", self.folder / STUDY_MODEL / "1")
                write_config(study_config(), self.folder / STUDY_MODEL)
                for target in self._served.values():
                    self._copy(target)
        except BaseException:
            self.close()
            raise

    def _put_in_service(self, card: Card) -> None:
        target = _first_to_pass(targets(self._source / card.model / card.version, self._plan_cache))
        if target is None:
            raise FourviewError(f"{card.model} version {card.version} fails its trial")
        with self._lock, self._scratch.changing():
            self._copy(target)
            previous = self._served.get(card.model, target)  # which may still be answering requests
            self._served[card.model] = target
            for version in versions(self.folder, card.model):
                if version.name not in (card.version, previous.version.name):
                    shutil.rmtree(version)

    def _copy(self, target: Target) -> None:
        card = target.copy_into(self.folder)
        log.info("now serving %s version %s as %s", card.model, card.version, target.form)


def _first_to_pass(candidates: list[Target]) -> Target | None:
    for target in candidates:
        try:
            with target.trial():
                return target
        except (FourviewError, OSError) as error:
            log.warning("not using %s as %s: %s", target.version, target.form, error)
    return None
