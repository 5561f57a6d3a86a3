"""What the importers share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fourview.data.manifest import SIDE_WORDS, VIEW_WORDS, Entry
from fourview.data.sheets import Row
from fourview.data.studies import walk
from fourview.errors import FourviewError
from fourview.types import View

IMAGE_SUFFIXES = {".dcm", ".dicom", ".png", ".jpg", ".jpeg", ".pgm", ".tif", ".tiff"}


@dataclass(frozen=True)
class Dropped:
    reason: str
    where: str


Found = Entry | Dropped


def find_sheets(root: Path, pattern: str) -> list[Path]:
    """The files, at most two folders down, whose name matches, with spaces and case ignored."""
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
) -> Found:
    """`side` and `view` name the row's columns."""
    if row[view].lower() not in VIEW_WORDS:
        return Dropped(f"{row[view].upper()} view, not CC or MLO", row.where)
    if path is None:
        return Dropped("the image file is missing", row.where)
    name = View(row.choice(side, SIDE_WORDS) + row.choice(view, VIEW_WORDS))
    return Entry(
        patient, study, path, name, int(label), {key: value for key, value in extra.items() if value}
    )


def birads(row: Row, column: str) -> int:
    """The category in "BI-RADS 4", "4a" or "4"."""
    if not (match := re.fullmatch(r"(bi-?rads)? ?([0-6])([abc]|[.,]0)?", row[column], re.I)):
        raise FourviewError(f"{row.where}: {column} is {row[column]!r}, not a BI-RADS category")
    return int(match[2])
