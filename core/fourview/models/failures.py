"""Remember the versions that failed: in the repository, or in the cache if that is read-only."""

import contextlib
import hashlib
import logging
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from fourview import __version__
from fourview.models.checksums import compute_checksums
from fourview.models.roles import Role, Roles
from fourview.system.atomic_files import write_atomically
from fourview.system.cache import cache_folder
from fourview.types import Frozen

log = logging.getLogger(__name__)


class Failure(Frozen):
    """Why a version cannot take the role that it was given."""

    model: str  # empty if the whole repository is at fault
    version: str  # empty if the repository does not say which one is meant
    role: Role
    reason: str


class _Record(Frozen):
    format: Literal[1] = 1
    reason: str


def remember_failure(version: Path, reason: str) -> None:
    """Record that the version is at fault."""
    for path in _record_paths(version):
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, _Record(reason=reason).model_dump_json() + "\n")
            return
    log.warning("cannot record that %s failed, so it will be tried again after a restart", version)


def remembered_failure(version: Path) -> str | None:
    """Return why the version failed, if it did."""
    for path in _record_paths(version):
        with contextlib.suppress(OSError, ValidationError):
            return _Record.model_validate_json(path.read_bytes()).reason
    return None


def _record_paths(version: Path) -> tuple[Path, Path]:
    """Return where the record may lie. Its name changes with all that earns the version another try."""
    model, repository = version.parent.name, version.parents[1]
    activations = Roles.load(repository).activations.get(model, {}).get(int(version.name), 0)
    attempt = f"{compute_checksums(version).model_dump_json()} {activations} {__version__}"
    name = f"failed-{version.name}-{hashlib.sha256(attempt.encode()).hexdigest()[:16]}.json"
    place = hashlib.sha256(bytes(version.parent.resolve())).hexdigest()[:16]
    return version.with_name(name), cache_folder() / "failures" / place / name
