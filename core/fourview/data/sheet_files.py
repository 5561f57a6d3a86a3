"""Turn a CSV file or a workbook into rows of text."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fourview.errors import FourviewError

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SEPARATORS = ",;\t|"
_OTHER_ENCODINGS = ["utf_16", "cp1252"]  # given more choice, a short sheet is often read as another
# What other code pages look like as Windows-1252: a run of accented letters, or a sign inside a word.
_GARBLED = re.compile(r"[^\x00-\x7f\xa0]{4}|[£¥¹³¼¾¿¡ƒ†‡\u02c6‰Ÿ][^\W\d]|[^\W\d][£¥¹¼¾¿¡ƒ\u02c6‰]")


class Reading(NamedTuple):
    """A reading is one way to take a file: a workbook's tab, or the text under one separator."""

    rows: Iterator[list[str]]
    tab: str = ""
    is_windows_1252: bool = False  # which cannot always be told from other code pages


def readings(path: Path) -> Iterator[Reading]:
    """Yield each way to read the file."""
    if path.suffix.lower() in _WORKBOOKS:
        yield from _tabs(path)
        return
    encoding = _encoding(path)
    for separator in _SEPARATORS:
        yield Reading(_csv_rows(path, encoding, separator), is_windows_1252=encoding == "cp1252")


def _encoding(path: Path) -> str:
    """Return the file's encoding. Valid UTF-8 is never guessed at: a guess can take it for Windows-1252."""
    content = path.read_bytes()
    with suppress(UnicodeDecodeError):
        content.decode()
        return "utf-8-sig"
    from charset_normalizer import from_bytes

    found = from_bytes(content, cp_isolation=_OTHER_ENCODINGS).best()
    if found is None or (found.encoding == "cp1252" and _GARBLED.search(str(found))):
        raise FourviewError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text; save it as CSV UTF-8")
    return found.encoding


def _csv_rows(path: Path, encoding: str, separator: str) -> Iterator[list[str]]:
    with path.open(encoding=encoding) as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        try:
            yield from reader
        except csv.Error as error:
            raise FourviewError(f"{path}, row {reader.line_num}: {error}") from None


def _tabs(path: Path) -> Iterator[Reading]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            yield Reading(([_cell_text(cell) for cell in row] for row in rows), name)
    except CalamineError as error:
        raise FourviewError(f"{path} is not a readable workbook: {error}") from None


def _cell_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if type(cell) is float else str(cell)
