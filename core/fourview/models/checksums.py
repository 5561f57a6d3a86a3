"""Checksums of a version's files, which show any change to it."""

import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import xxhash
from pydantic import ValidationError

from fourview.errors import FourviewError
from fourview.models.card import CARD_FILE
from fourview.system.atomic_files import write_atomically
from fourview.types import Frozen

CHECKSUMS_FILE = "checksums.json"


class Checksums(Frozen):
    format: Literal[1] = 1
    xxh128: Mapping[str, str]  # by file name


def compute_checksums(version: Path) -> Checksums:
    """Return the checksums of the card and the graphs as they are now."""
    found = {}
    for path in (version / CARD_FILE, *sorted(version.glob("*.onnx"))):
        status = path.stat()
        found[path.name] = _digest(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return Checksums(xxh128=found)


def record_checksums(version: Path) -> None:
    write_atomically(version / CHECKSUMS_FILE, compute_checksums(version).model_dump_json(indent=2) + "\n")


def verify_checksums(version: Path) -> None:
    """Raise FourviewError unless the version's files are those that were recorded."""
    try:
        recorded = Checksums.model_validate_json((version / CHECKSUMS_FILE).read_bytes()).xxh128
    except (FileNotFoundError, ValidationError):
        raise FourviewError(f"{version / CHECKSUMS_FILE} is missing or damaged; restore it") from None
    if changed := set(recorded.items()) ^ set(compute_checksums(version).xxh128.items()):
        raise FourviewError(
            f"{version / min(changed)[0]} does not match its checksum. A version is immutable: "
            "restore the file, and make any change as a new version"
        )


@functools.lru_cache(1024)
def _digest(path: Path, *_size_and_times: int) -> str:
    """Return the file's digest, which is computed again only when its size or times change."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
