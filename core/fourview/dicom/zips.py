"""Read the files in a zip where they lie, so that nothing is ever unpacked to disk.

A file in a zip has the path that it would have if the zip were a folder: export.zip/DICOM/IM1.
"""

import os
import re
import zipfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from fourview.dicom.limits import MAX_ZIP_EXPANSION, MAX_ZIP_FILES, MIN_ZIP_ALLOWANCE, require_within
from fourview.errors import UnusableImageError, unreadable

_ENCRYPTED = 0x1  # among a member's flags


class _OpenZip(NamedTuple):
    file: zipfile.ZipFile
    members: dict[Path, zipfile.ZipInfo]


def is_zip(path: Path) -> bool:
    """Return whether a file starts as a zip does, so that one that is cut short still counts."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    return False


def zip_members(path: Path) -> list[Path]:
    """Return the paths of the files in a zip, in a fixed order."""
    return sorted(_open_zip(path).members)


def file_on_disk(path: Path) -> Path:
    """Return the zip that holds this path, or else the path itself."""
    if os.path.exists(path):  # noqa: PTH110  (never raises)
        return path
    return next(filter(os.path.isfile, path.parents), path)


def open_file(path: Path) -> tuple[IO[bytes], int]:
    """Return the open file and its size, whether it lies in a folder or in a zip."""
    try:
        file = path.open("rb")
    except NotADirectoryError:
        return _open_member(path)
    return file, os.fstat(file.fileno()).st_size


def _open_member(path: Path) -> tuple[IO[bytes], int]:
    opened = _open_zip(file_on_disk(path))
    if (member := opened.members.get(path)) is None:
        raise UnusableImageError("unreadable", "the zip holds no such file")
    if member.flag_bits & _ENCRYPTED:
        raise UnusableImageError("unreadable", "the zip needs a password; unpack it first")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others expand without bound
        raise UnusableImageError("unreadable", "the zip is not compressed with Deflate; unpack it first")
    with unreadable("damaged zip"):
        return opened.file.open(member), member.file_size


def _open_zip(path: Path) -> _OpenZip:
    status = path.stat()
    return _read_directory(path, status.st_size, status.st_ctime_ns, os.getpid())


@lru_cache(maxsize=8)
def _read_directory(path: Path, size: int, _changed: int, _process: int) -> _OpenZip:
    """Open a zip once for each state of it, and for each process, since a fork shares the file's position."""
    with unreadable("the zip is damaged or cut short"):
        file = zipfile.ZipFile(path)
    listed = [member for member in file.infolist() if not member.filename.endswith(("/", "\\"))]
    require_within(len(listed), MAX_ZIP_FILES, "files in a zip")
    allowed = max(MAX_ZIP_EXPANSION * size, MIN_ZIP_ALLOWANCE)
    require_within(sum(member.file_size for member in listed), allowed, "bytes that this zip may expand to")
    members: dict[Path, zipfile.ZipInfo] = {}
    for number, member in enumerate(listed):
        parts = [part for part in re.split(r"[/\\]", member.filename) if part not in ("", ".", "..")]
        inside = path.joinpath(*parts or ["unnamed"])
        while inside in members:  # a zip may hold one name twice
            inside = inside.with_name(f"{inside.name}~{number}")
        members[inside] = member
    return _OpenZip(file, members)
