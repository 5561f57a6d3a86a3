"""Read and write tables as people save or type them: CSV with any usual separator, or Excel."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO, TypeVar

from fourview.errors import FourviewError

T = TypeVar("T")

_OTHER_ENCODINGS = ["utf_16", "cp1252"]  # given more choice, a short sheet is often read as another
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 20  # how far down the header may stand
_NUMBER_FORMAT = re.compile(r"(?<=\d)([.,]0+)?(e\+0+)?$")  # what a spreadsheet may add to a 0 or 1
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # a spreadsheet would run a cell that starts so


@dataclass(frozen=True)
class Row:
    """A row holds its cells by column name. Indexing it refuses an empty cell; `get` does not."""

    where: str  # the file and row, for messages
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        if not (value := self.get(column)):
            raise FourviewError(f"{self.where}: {column} is empty")
        return value

    def get(self, column: str) -> str:
        return self.cells.get(column, "")

    def choice(self, column: str, meanings: Mapping[str, T]) -> T:
        """Return what the cell means, however it is spelled. `meanings` has lower-case keys."""
        value = self[column]
        if (meaning := meanings.get(_NUMBER_FORMAT.sub("", loose_spelling(value)))) is None:
            raise FourviewError(f"{self.where}: {column} is {value!r}; expected one of {', '.join(meanings)}")
        return meaning


def read_sheet(path: Path, required: Sequence[str], aliases: Mapping[str, str] = {}) -> list[Row]:
    """Return the rows below the header that has the `required` columns.

    Column names are put in snake case, and then renamed by `aliases`.
    """
    closest: list[str] = []
    for table in _tables(path):
        for number, cells in enumerate(islice(table, _TITLE_ROWS), start=1):
            header = [aliases.get(name, name) for name in map(_column_name, cells)]
            if set(required) <= set(header):
                return list(_rows(path, header, table, number))
            closest = max(closest, header, key=lambda names: len(set(names) & set(required)))
    missing = [name for name in required if name not in closest]
    raise FourviewError(f"{path} has no column named {', '.join(missing)}, or is not CSV or Excel")


def write_rows(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Write CSV in which text stays text: an apostrophe, which `read_sheet` removes, guards formulas."""
    csv.writer(file).writerows(
        (f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row)
        for row in rows
    )


def loose_spelling(name: str) -> str:
    """Return the name without what people vary as they type it: case, accents, spaces and a final stop."""
    letters = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.casefold()))
    return " ".join(letters.split()).rstrip(". ")


def _rows(path: Path, header: list[str], table: Iterator[list[str]], header_number: int) -> Iterator[Row]:
    if twice := {name for name in header if name and header.count(name) > 1}:
        raise FourviewError(f"{path} has two columns for {', '.join(sorted(twice))}")
    for number, cells in enumerate(table, start=header_number + 1):
        cells = [(cell.removeprefix("'") if _FORMULA.match(cell) else cell).strip() for cell in cells]
        if any(cells[len(header) :]):
            raise FourviewError(f"{path}, row {number}: more cells than the header has columns")
        if any(cells):
            yield Row(
                f"{path}, row {number}",
                {name: cell for name, cell in zip(header, cells, strict=False) if name},
            )


def _tables(path: Path) -> Iterator[Iterator[list[str]]]:
    """Yield each way to read the file: a workbook's sheets, or the text under each separator."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        yield from _worksheets(path)
        return
    text = _read_text(path)
    for separator in _SEPARATORS:
        yield _csv_rows(path, text, separator)


def _read_text(path: Path) -> str:
    """Return the file's text. Valid UTF-8 is never guessed at: a guess can take it for Windows-1252."""
    with suppress(UnicodeDecodeError):
        return path.read_text("utf-8-sig")
    from charset_normalizer import from_path

    if (text := from_path(path, cp_isolation=_OTHER_ENCODINGS).best()) is None:
        raise FourviewError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text; save it as CSV UTF-8")
    return str(text)


def _csv_rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        yield from reader
    except csv.Error as error:
        raise FourviewError(f"{path}, row {reader.line_num}: {error}") from None


def _worksheets(path: Path) -> Iterator[Iterator[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            yield (
                [str(cell).removesuffix(".0") if type(cell) is float else str(cell) for cell in row]
                for row in rows
            )
    except CalamineError as error:
        raise FourviewError(f"{path} is not a readable workbook: {error}") from None


def _column_name(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", cell.lower()))
