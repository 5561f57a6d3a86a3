"""Read and write tables as people save or type them: CSV with any usual separator, or Excel."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Self, TextIO, TypeVar

from fourview.data.sheet_files import Reading, readings
from fourview.errors import FourviewError

T = TypeVar("T")

_TITLE_ROWS = 20  # how far down the header may stand
_FOOTER_ROWS = 5  # how far up totals and notes may stand
_ROWS_AT_ONCE = 2000
_TOTAL = re.compile(
    r"((grand )?totals?|totaa?le?|sum|summe|gesamt)( (cancers|cases|exams|patients|rows))?"
    r"(\W*|[ :=(]+(?!0\d)[\W\d]*)",  # "Total: 12", but no ID such as SUM0012
    re.I,
)
_UNIT = re.compile(r"\(.*\)|\[.*\]|\W+")
_NOTE = re.compile(r"[^\W\d]{4}\S* (\S+ )*[a-z]{2,}\b.*")  # a sentence, which no ID is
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

    def parse(self, column: str, read: Callable[[str], T]) -> T:
        """Return what `read` makes of the cell. Its ValueError says what is wrong with the cell."""
        try:
            return read(self[column])
        except ValueError as error:
            raise FourviewError(f"{self.where}: {column} is {self[column]!r}; {error}") from None

    def choice(self, column: str, meanings: Mapping[str, T]) -> T:
        """Return what the cell means, however it is spelled. `meanings` has lower-case keys."""
        return self.parse(column, partial(meaning_of, meanings=meanings))


@dataclass(frozen=True)
class Sheet:
    """A sheet holds its cells by column, which takes far less memory than rows do."""

    name: str  # for messages
    numbers: Sequence[int]  # of its rows in the file
    columns: Mapping[str, Sequence[str]]
    is_windows_1252: bool = False

    @classmethod
    def of(
        cls, name: str, rows: Iterable[Mapping[str, object]], aliases: Mapping[str, Sequence[str]] = {}
    ) -> Self:
        """Return a sheet of rows that are in memory. None, like a missing key, is an empty cell."""
        columns: dict[str, list[str]] = {}
        count = 0
        for count, row in enumerate(rows, start=1):
            for column in row:
                if column not in columns:
                    columns[column] = [""] * (count - 1)
            for column, cells in columns.items():
                cells.append("" if (value := row.get(column)) is None else str(value))
        return cls(
            name, range(1, count + 1), dict(zip(_header(columns, aliases), columns.values(), strict=True))
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def column(self, name: str) -> Sequence[str]:
        """Return the column's cells, which are all empty if there is no such column."""
        return self.columns.get(name) or [""] * len(self)

    def row(self, index: int) -> Row:
        cells = {name: cells[index] for name, cells in self.columns.items()}
        return Row(f"{self.name}, row {self.numbers[index]}", cells)

    def parse(self, column: str, read: Callable[[str], T], empty: T) -> list[T]:
        """Return what `read` makes of each cell. Each distinct cell is read once."""
        cells, values = self.column(column), {"": empty}
        for cell in filter(None, dict.fromkeys(cells)):
            try:
                values[cell] = read(cell)
            except ValueError:
                self.row(cells.index(cell)).parse(column, read)  # raises the error that names the row
        return [values[cell] for cell in cells]


def load_sheet(
    path: Path,
    required: Sequence[str | tuple[str, ...]],
    aliases: Mapping[str, Sequence[str]] = {},
    ignored: Collection[str] = (),
) -> Sheet:
    """Return the table below the header that has the `required` columns; of a tuple of them, any one.

    Column names are put in snake case, and then renamed: `aliases` gives a column's other names, the
    likeliest first. The header is the row with most of those columns, on whichever tab, and a second tab with
    such a table is refused. Without aliases it is the first row that will do.
    """
    choices = [(names,) if isinstance(names, str) else names for names in required]
    fewest_missing, candidates, tables = choices, [], set()
    ids = choices[0] if choices else ()
    for way, reading in enumerate(readings(path)):
        top = list(islice(reading.rows, _TITLE_ROWS))
        for number, cells in enumerate(top, start=1):
            header = _header(cells, aliases)
            missing = [names for names in choices if set(names).isdisjoint(header)]
            fewest_missing = min(fewest_missing, missing, key=len)
            if not missing and not aliases:
                below = reading._replace(rows=chain(top[number:], reading.rows))
                return _read_below(path, below, header, number, ids, ignored)
            if not missing:
                count = len(aliases.keys() & header)
                candidates.append((count, way, reading.tab, number, header))
                if count > 1 or _has_ids(header, top[number:], ids):
                    tables.add(reading.tab)
    if not candidates:
        names = ", ".join(" or ".join(names) for names in fewest_missing)
        raise FourviewError(f"{path} has no column named {names}, or is not CSV or Excel")
    known, way, _, number, header = max(candidates, key=lambda candidate: candidate[0])
    tables.update(tab for count, _, tab, *_ in candidates if count == known)
    if len(tables) > 1:
        tabs = ", ".join(map(repr, sorted(tables)))
        raise FourviewError(f"{path} has such a table on the tabs {tabs}; make them one, or keep only one")
    reading = next(islice(readings(path), way, None))
    below = reading._replace(rows=islice(reading.rows, number, None))
    return _read_below(path, below, header, number, ids, ignored)


def read_sheet(path: Path, required: Sequence[str]) -> list[Row]:
    """Return the rows of the table that `load_sheet` finds."""
    sheet = load_sheet(path, required)
    return [sheet.row(index) for index in range(len(sheet))]


def write_rows(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Write CSV in which text stays text: an apostrophe, which `load_sheet` removes, guards formulas."""
    csv.writer(file).writerows(
        (f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row)
        for row in rows
    )


def meaning_of(cell: str, meanings: Mapping[str, T]) -> T:
    """Return what the cell means, however it is spelled, or raise ValueError."""
    if (word := _NUMBER_FORMAT.sub("", loose_spelling(cell))) not in meanings:
        raise ValueError(f"expected one of {', '.join(meanings)}")
    return meanings[word]


def loose_spelling(name: str) -> str:
    """Return the name without what people vary as they type it: case, accents, spaces and a final stop."""
    letters = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.casefold()))
    return " ".join(letters.split()).rstrip(". ")


def column_name(cell: str) -> str:
    """Return a header's cell in snake case."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", cell).lower()))


def _header(cells: Iterable[str], aliases: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the column names. Where two could be the same column, the likelier is, and the other stays."""
    header = [column_name(cell) for cell in cells]
    compact = [name.replace("_", "") for name in header]
    for name, others in aliases.items():
        spellings = (other.replace("_", "") for other in (name, *others))
        found = next((spelling for spelling in spellings if spelling in compact), None)
        header = [name if short == found else old for old, short in zip(header, compact, strict=True)]
    return header


def _has_ids(header: Sequence[str], rows: Iterable[Sequence[str]], ids: Collection[str]) -> bool:
    """Return whether an ID column has digits below it, which a tab that explains the columns has not."""
    cells = (cell for row in rows for name, cell in zip(header, row, strict=False) if name in ids)
    return any(re.search(r"\d", cell) for cell in cells)


def _read_below(
    path: Path,
    reading: Reading,
    header: list[str],
    header_number: int,
    ids: Collection[str],
    ignored: Collection[str],
) -> Sheet:
    if twice := {name for name in header if name and header.count(name) > 1}:
        raise FourviewError(f"{path} has two columns for {', '.join(sorted(twice))}")
    kept = {place: name for place, name in enumerate(header) if name and name not in ignored}
    columns: dict[str, list[str]] = {name: [] for name in kept.values()}
    numbers: list[int] = []
    clean = cache(_clean)  # so equal cells share their memory
    filled = (row for row in enumerate(reading.rows, start=header_number + 1) if "".join(row[1]).strip())
    while rows := list(islice(filled, _ROWS_AT_ONCE)):
        for number, cells in rows:
            if "".join(cells[len(header) :]).strip():
                raise FourviewError(f"{path}, row {number}: more cells than the header has columns")
            cells += [""] * (len(header) - len(cells))
            numbers.append(number)
        for place, name in kept.items():
            columns[name] += [clean(cells[place]) for _, cells in rows]
    places = range(len(numbers))
    for index in sorted({*places[:1], *places[-_FOOTER_ROWS:]}, reverse=True):
        row = {name: cells[index] for name, cells in columns.items()}
        if _is_no_data(list(row.values())) or _is_total(row, ids):
            del numbers[index]
            for cells in columns.values():
                del cells[index]
    return Sheet(str(path), numbers, columns, reading.is_windows_1252)


def _clean(cell: str) -> str:
    return (cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell).strip()


def _is_no_data(cells: Sequence[str]) -> bool:
    """Return whether the row holds units, or just a note in the first column."""
    filled = [cell for cell in cells if cell]
    is_note = len(cells) > 1 and filled == [cells[0]] and bool(_NOTE.fullmatch(cells[0]))
    return not filled or is_note or all(map(_UNIT.fullmatch, filled))


def _is_total(row: Mapping[str, str], ids: Collection[str]) -> bool:
    """Return whether the row opens with a word such as "Total", and has no ID or else only numbers."""
    word, *others = filter(None, row.values())
    if not _TOTAL.fullmatch(word):
        return False
    has_id = any(row.get(name, "") not in ("", word) for name in ids)
    is_surname = word.lower().startswith("sum")
    return not has_id or (not is_surname and all(re.fullmatch(r"[\d.,% ]+", cell) for cell in others))
