"""Find studies among files, folders and manifests."""

import os
import sqlite3
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

from fourview.dicom.describe import describe, read_study_uid
from fourview.dicom.file import is_dicom
from fourview.errors import FourviewError
from fourview.image import Image
from fourview.manifest import Entry, by_study, read_manifest
from fourview.progress import messages, printable, progress

MANIFEST_SUFFIXES = (".csv", ".tsv", ".xlsx")


@dataclass(frozen=True)
class Study:
    uid: str
    files: Sequence[Path | Entry]

    @property
    def paths(self) -> list[Path]:
        return [file if isinstance(file, Path) else file.path for file in self.files]

    @cached_property
    def images(self) -> list[Image]:
        return [
            self._found_image(file) if isinstance(file, Path) else _listed_image(file) for file in self.files
        ]

    def _found_image(self, path: Path) -> Image:
        image = describe(path)
        if image.study_uid == self.uid:
            return image
        fault = "the file has changed since it was found" if image.study_uid else image.reason
        return Image(path).skip("unreadable", fault or "no Study Instance UID")


class Studies:
    """A study's files may lie anywhere, so all are sorted first: on disk, to keep memory flat.

    `pass_over` hears of each file that belongs to no study.
    """

    def __init__(
        self, paths: Sequence[Path], pass_over: Callable[[Image], None], shown: bool = False
    ) -> None:
        require_present(paths)
        manifests = [path for path in paths if path.suffix.lower() in MANIFEST_SUFFIXES and path.is_file()]
        self._listed = [listed_study(rows) for path in manifests for rows in by_study(read_manifest(path))]
        self._index = _scratch_database("studies (uid TEXT UNIQUE)", "files (study INTEGER, path BLOB)")
        files = walk((path for path in paths if path not in manifests), pass_over)
        for path in progress(files, "Reading headers", shown=shown and any(map(Path.is_dir, paths))):
            if uid := read_study_uid(path):
                self._index.execute("INSERT OR IGNORE INTO studies VALUES (?)", [uid])
                self._index.execute(
                    "INSERT INTO files SELECT rowid, ? FROM studies WHERE uid = ?", [bytes(path), uid]
                )
            else:
                image = describe(path)
                has_reason = image.reason and image.cause != "label"
                pass_over(image if has_reason else image.skip("unreadable", "no Study Instance UID"))
        self._count: int = (
            len(self._listed) + self._index.execute("SELECT count(*) FROM studies").fetchone()[0]
        )

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Study]:
        """In the order of their first files."""
        yield from self._listed
        query = (
            "SELECT uid, path FROM files JOIN studies ON study = studies.rowid ORDER BY study, files.rowid"
        )
        for uid, rows in groupby(self._index.execute(query), key=lambda row: row[0]):
            yield Study(uid, [Path(os.fsdecode(path)) for _, path in rows])

    def require_some(self) -> None:
        if not self:
            raise FourviewError("found no study; pictures that are not DICOM need a manifest")

    def close(self) -> None:
        self._index.close()


def require_present(paths: Sequence[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise FourviewError(f"no such file or folder: {path}")


def report_stray(image: Image) -> None:
    messages.print(printable(f"Passed over {image.shown_path}: {image.reason}"))


def listed_study(entries: Sequence[Entry]) -> Study:
    return Study(entries[0].study_id, entries)


def walk(paths: Iterable[Path], pass_over: Callable[[Image], None]) -> Iterator[Path]:
    """Every regular file once, in a fixed order, also through links."""
    stack = [iter(paths)]
    with closing(_scratch_database("seen (inode TEXT UNIQUE)")) as seen:
        while stack:
            if (path := next(stack[-1], None)) is None:
                stack.pop()
                continue
            try:
                status = path.stat()
                inode = f"{status.st_dev} {status.st_ino}"
                if not seen.execute("INSERT OR IGNORE INTO seen VALUES (?)", [inode]).rowcount:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    stack.append(map(path.joinpath, sorted(os.listdir(path))))  # noqa: PTH208  (names are smaller)
                elif stat.S_ISREG(status.st_mode):
                    yield path
            except OSError as error:
                pass_over(Image(path).skip("unreadable", error.strerror or "cannot be opened"))


def _scratch_database(*tables: str) -> sqlite3.Connection:
    """In a temporary file that has no name."""
    database = sqlite3.connect("", check_same_thread=False)
    for table in tables:
        database.execute(f"CREATE TABLE {table}")
    return database


def _listed_image(entry: Entry) -> Image:
    """The manifest gives identity; a DICOM header can still rule the image out."""
    image = Image(entry.path, view=entry.view, view_source="manifest")
    if not (entry.path.is_file() and os.access(entry.path, os.R_OK)):
        image = image.skip("unreadable", "the file is missing, or may not be read")
    elif is_dicom(entry.path):
        image = describe(entry.path, entry.view)
    return replace(image, study_uid=entry.study_id, patient_id=entry.patient_id)
