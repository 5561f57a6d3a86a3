"""Find studies among files, folders and manifests."""

import os
import sqlite3
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

from fourview.data.manifest import Entry, by_study, read_manifest
from fourview.dicom.describe import describe, read_study_uid
from fourview.dicom.file import is_dicom
from fourview.dicom.image import Image
from fourview.errors import FourviewError, database_errors
from fourview.system.progress import messages, printable, progress

MANIFEST_SUFFIXES = (".csv", ".tsv", ".xlsx")
_SCRATCH = "the list of files, in the temporary folder"


@dataclass(frozen=True)
class Study:
    uid: str
    files: Sequence[Path | Entry]

    @property
    def paths(self) -> list[Path]:
        return [file if isinstance(file, Path) else file.path for file in self.files]

    @property
    def listed_patient(self) -> str | None:
        return next((file.patient_id for file in self.files if isinstance(file, Entry)), None)

    @cached_property
    def images(self) -> list[Image]:
        return [
            self._found_image(file) if isinstance(file, Path) else _listed_image(file) for file in self.files
        ]

    def _found_image(self, path: Path) -> Image:
        image = describe(path)
        if image.study_uid == self.uid:
            return image
        if image.study_uid:
            return Image(path).skip("unreadable", "the file has changed since it was found")
        return as_stray(image)


class Studies:
    """A study's files may lie anywhere, so all are sorted first: on disk, to keep memory flat.

    `pass_over` hears of each file that belongs to no study. `ignored` files are never opened.
    """

    _stray: str  # the first

    def __init__(
        self,
        paths: Sequence[Path],
        pass_over: Callable[[Image], None],
        shown: bool = False,
        ignored: Collection[Path] = (),
    ) -> None:
        def is_wanted(path: Path) -> bool:
            return not any(path.name == other.name and path.resolve() == other.resolve() for other in ignored)

        def stray(image: Image) -> None:
            self._stray = self._stray or f" (passed over {printable(image.shown_path)}: {image.reason})"
            pass_over(image)

        require_present(paths)
        self._stray = ""
        paths = [*filter(is_wanted, paths)]
        manifests = [path for path in paths if path.suffix.lower() in MANIFEST_SUFFIXES and path.is_file()]
        self._listed = [listed_study(rows) for path in manifests for rows in by_study(read_manifest(path))]
        files = filter(is_wanted, walk((path for path in paths if path not in manifests), stray))
        with database_errors(_SCRATCH):
            self._index = _scratch_database("studies (uid TEXT UNIQUE)", "files (study INTEGER, path BLOB)")
            for path in progress(files, "Reading headers", shown=shown and any(map(Path.is_dir, paths))):
                self._add(uid, path) if (uid := read_study_uid(path)) else stray(as_stray(describe(path)))
            (self._found,) = self._index.execute("SELECT count(*) FROM studies").fetchone()

    def __len__(self) -> int:
        return len(self._listed) + int(self._found)

    def __iter__(self) -> Iterator[Study]:
        """In the order of their first files."""
        yield from self._listed
        query = (
            "SELECT uid, path FROM files JOIN studies ON study = studies.rowid ORDER BY study, files.rowid"
        )
        with database_errors(_SCRATCH):
            for uid, rows in groupby(self._index.execute(query), key=lambda row: row[0]):
                yield Study(uid, [Path(os.fsdecode(path)) for _, path in rows])

    def require_some(self) -> None:
        if not self:
            raise FourviewError(f"found no study{self._stray}; pictures that are not DICOM need a manifest")

    def close(self) -> None:
        self._index.close()

    def _add(self, uid: str, path: Path) -> None:
        self._index.execute("INSERT OR IGNORE INTO studies VALUES (?)", [uid])
        self._index.execute(
            "INSERT INTO files SELECT rowid, ? FROM studies WHERE uid = ?", [bytes(path), uid]
        )


def as_stray(image: Image) -> Image:
    """An image without a study, and why."""
    has_reason = image.reason and image.cause != "label"
    return image if has_reason else image.skip("unreadable", "no Study Instance UID")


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
    if not (os.path.isfile(entry.path) and os.access(entry.path, os.R_OK)):  # noqa: PTH113  (never raises)
        image = image.skip("unreadable", "the file is missing, or may not be read")
    elif is_dicom(entry.path):
        image = describe(entry.path, entry.view)
    return replace(image, study_uid=entry.study_id, patient_id=entry.patient_id)
