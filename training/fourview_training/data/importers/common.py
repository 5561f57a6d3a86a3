"""Find a data set's sheets and images, and read the cells that most sheets have."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fourview.data.manifest import PROJECTION_WORDS, Entry, read_view_cells
from fourview.data.sheets import Row
from fourview.data.studies import walk
from fourview.errors import FourviewError

IMAGE_SUFFIXES = {".dcm", ".dicom", ".png", ".jpg", ".jpeg", ".pgm", ".tif", ".tiff"}


@dataclass(frozen=True)
class Dropped:
    """This records a row or file that is left out of the manifest, and why."""

    reason: str
    where: str


Imported = Entry | Dropped


def find_sheets(root: Path, pattern: str) -> list[Path]:
    """Return the files, at most two folders down, whose name matches, with spaces and case ignored."""
    paths = (path for depth in ("*", "*/*", "*/*/*") for path in root.glob(f"{depth}.[cCxXtT]*"))
    if found := [path for path in paths if re.fullmatch(pattern, re.sub(r"[ _-]", "", path.name), re.I)]:
        return sorted(found, key=lambda path: (len(path.parts), path.name))
    raise FourviewError(f"{root} holds no label sheet with a name like {pattern.replace(chr(92), '')}")


def image_files(root: Path) -> Iterable[Path]:
    return (path for path in walk([root], lambda _: None) if path.suffix.lower() in IMAGE_SUFFIXES)


def by_stem(root: Path) -> dict[str, Path]:
    return {path.stem.lower(): path for path in image_files(root)}


def listed_image(
    row: Row, path: Path | None, patient: str, study: str, side: str, view: str, label: bool, **extra: str
) -> Imported:
    """Return the row's entry, or why it is dropped. `side` and `view` name the row's columns."""
    if row[view].lower() not in PROJECTION_WORDS:
        return Dropped(f"{row[view].upper()} view, not CC or MLO", row.where)
    if path is None:
        return Dropped("the image file is missing", row.where)
    filled = {key: value for key, value in extra.items() if value}
    return Entry(patient, study, path, read_view_cells(row, side, view), int(label), filled)


def birads(row: Row, column: str) -> int:
    """Return the category in a cell such as "BI-RADS 4", "4a" or "4"."""
    if not (match := re.fullmatch(r"(bi-?rads)? ?([0-6])([abc]|[.,]0)?", row[column], re.I)):
        raise FourviewError(f"{row.where}: {column} is {row[column]!r}, not a BI-RADS category")
    return int(match[2])
