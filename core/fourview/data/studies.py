"""Find studies among files, folders, zips and manifests."""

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
from fourview.dicom.dicomdir import is_dicomdir, listed_files
from fourview.dicom.file import is_dicom
from fourview.dicom.image import Identity, Image
from fourview.dicom.zips import file_on_disk, is_zip, zip_members
from fourview.errors import FourviewError, UnusableImageError, database_errors, unreadable
from fourview.system.progress import messages, printable, progress

MANIFEST_SUFFIXES = (".csv", ".tsv", ".xlsx")
_SCRATCH = "the list of files, in the temporary folder"


@dataclass(frozen=True)
class StudyFiles:
    """The files of one study, as found in folders or as listed in a manifest."""

    uid: str
    files: Sequence[Path | Entry]

    @property
    def paths(self) -> list[Path]:
        return [file if isinstance(file, Path) else file.path for file in self.files]

    @property
    def paths_on_disk(self) -> list[Path]:
        """Return `paths`, with each file that lies in a zip replaced by that zip."""
        return [file_on_disk(path) for path in self.paths]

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
    """The studies among some paths.

    A study's files may lie anywhere, so all are sorted first, on disk to keep memory flat. `pass_over` is
    called with each file that belongs to no study. `ignored` files are never opened.
    """

    _first_stray: str  # for the message that no study was found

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
            if not self._first_stray:
                self._first_stray = f" (passed over {printable(image.shown_path)}: {image.reason})"
            pass_over(image)

        require_present(paths)
        self._first_stray = ""
        paths = [*filter(is_wanted, paths)]
        manifests = [path for path in paths if path.suffix.lower() in MANIFEST_SUFFIXES and path.is_file()]
        self._listed = [listed_study(rows) for path in manifests for rows in by_study(read_manifest(path))]
        files = find_files([path for path in paths if path not in manifests], stray, is_wanted)
        is_many = any(path.is_dir() or path.suffix.lower() == ".zip" for path in paths)
        with database_errors(_SCRATCH):
            self._index = _scratch_database("studies (uid TEXT UNIQUE)", "files (study INTEGER, path BLOB)")
            for path in progress(files, "Reading headers", shown=shown and is_many):
                if uid := read_study_uid(path):
                    self._add(uid, path)
                else:
                    stray(as_stray(describe(path)))
            (self._found,) = self._index.execute("SELECT count(*) FROM studies").fetchone()

    def __len__(self) -> int:
        return len(self._listed) + int(self._found)

    def __iter__(self) -> Iterator[StudyFiles]:
        """Yield the manifests' studies, then the others in the order of their first files."""
        yield from self._listed
        query = (
            "SELECT uid, path FROM files JOIN studies ON study = studies.rowid ORDER BY study, files.rowid"
        )
        with database_errors(_SCRATCH):
            for uid, rows in groupby(self._index.execute(query), key=lambda row: row[0]):
                yield StudyFiles(uid, [Path(os.fsdecode(path)) for _, path in rows])

    def require_some(self) -> None:
        if not self:
            raise FourviewError(
                f"found no study{self._first_stray}; pictures that are not DICOM need a manifest"
            )

    def close(self) -> None:
        self._index.close()

    def _add(self, uid: str, path: Path) -> None:
        self._index.execute("INSERT OR IGNORE INTO studies VALUES (?)", [uid])
        self._index.execute(
            "INSERT INTO files SELECT rowid, ? FROM studies WHERE uid = ?", [bytes(path), uid]
        )


def as_stray(image: Image) -> Image:
    """Return an image that belongs to no study, with the reason."""
    has_reason = image.reason and image.cause != "label"
    return image if has_reason else image.skip("unreadable", "no Study Instance UID")


def require_present(paths: Sequence[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise FourviewError(f"no such file or folder: {path}")


def report_stray(image: Image) -> None:
    messages.print(printable(f"Passed over {image.shown_path}: {image.reason}"))


def listed_study(entries: Sequence[Entry]) -> StudyFiles:
    return StudyFiles(entries[0].study_id, entries)


def find_files(
    paths: Sequence[Path], pass_over: Callable[[Image], None], is_wanted: Callable[[Path], bool] = bool
) -> Iterator[Path]:
    """Yield the files of a PACS export: those in folders and zips, and those that a given DICOMDIR lists."""
    given, roots = set(paths), []
    for path in paths:
        if is_dicomdir(path) and path.is_file():
            roots += _contents(path, listed_files, pass_over)
        else:
            roots.append(path)
    for path in filter(is_wanted, walk(roots, pass_over)):
        # Elsewhere a zip must be named as one, since a workbook or a viewer's .jar is a zip too.
        if (path.suffix.lower() == ".zip" or path in given) and is_zip(path):
            yield from _contents(path, zip_members, pass_over)
        else:
            yield path


def walk(paths: Iterable[Path], pass_over: Callable[[Image], None]) -> Iterator[Path]:
    """Yield every regular file once, in a fixed order, also through links."""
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


def _contents(
    path: Path, list_files: Callable[[Path], Iterable[Path]], pass_over: Callable[[Image], None]
) -> list[Path]:
    try:
        with unreadable("its list of files is damaged"):
            return list(list_files(path))
    except UnusableImageError as error:
        pass_over(Image(path).failed(error))
        return []


def _scratch_database(*tables: str) -> sqlite3.Connection:
    """Return a database in a temporary file that has no name."""
    database = sqlite3.connect("", check_same_thread=False)
    for table in tables:
        database.execute(f"CREATE TABLE {table}")
    return database


def _listed_image(entry: Entry) -> Image:
    """Return the image with the manifest's identity. A DICOM header can still rule it out."""
    image = Image(entry.path, view=entry.view, view_source="manifest")
    on_disk = file_on_disk(entry.path)
    if not (os.path.isfile(on_disk) and os.access(on_disk, os.R_OK)):  # noqa: PTH113  (never raises)
        image = image.skip("unreadable", "the file is missing, or may not be read")
    elif on_disk != entry.path or is_dicom(entry.path):
        image = describe(entry.path, entry.view)
    return replace(
        image,
        kind=image.kind or entry.kind,
        study_uid=entry.study_id,
        patient_id=entry.patient_id,
        identity=Identity(),
    )
