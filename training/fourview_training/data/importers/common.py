"""Find a data set's sheets, and read the cells that most sheets have."""

import re
from pathlib import Path

from fourview.data.manifest import PROJECTION_WORDS, Entry, read_view_cells
from fourview.data.sheets import Row, loose_spelling
from fourview.errors import FourviewError
from fourview_training.data.importers.files import Dropped

Imported = Entry | Dropped


def find_sheets(root: Path, pattern: str) -> list[Path]:
    """Return the files, at most two folders down, whose name matches, with spaces and case ignored."""
    paths = (path for depth in ("*", "*/*", "*/*/*") for path in root.glob(f"{depth}.[cCxXtT]*"))
    if found := [path for path in paths if re.fullmatch(pattern, re.sub(r"[ _-]", "", path.name), re.I)]:
        return sorted(found, key=lambda path: (len(path.parts), path.name))
    raise FourviewError(f"{root} holds no label sheet with a name like {pattern.replace(chr(92), '')}")


def listed_image(
    row: Row, file: Path | Dropped, patient: str, study: str, side: str, view: str, label: bool, **extra: str
) -> Imported:
    """Return the row's entry, or why it is dropped. `side` and `view` name the row's columns."""
    if loose_spelling(row[view]) not in PROJECTION_WORDS:
        return Dropped(f"{row[view].upper()} view, not CC or MLO", row.where)
    if isinstance(file, Dropped):
        return file
    filled = {key: value for key, value in extra.items() if value}
    return Entry(patient, study, file, read_view_cells(row, side, view), int(label), filled)


def birads(row: Row, column: str) -> int:
    """Return the category in a cell such as "BI-RADS 4", "4a" or "4"."""
    if not (match := re.fullmatch(r"(bi-?rads)? ?([0-6])([abc]|[.,]0)?", row[column], re.I)):
        raise FourviewError(f"{row.where}: {column} is {row[column]!r}, not a BI-RADS category")
    return int(match[2])
