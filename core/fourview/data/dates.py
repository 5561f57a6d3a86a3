"""Read a column of dates in their usual spellings, and refuse to guess between day and month."""

import re
from contextlib import suppress
from datetime import date, timedelta
from typing import Literal, get_args

import numpy as np

from fourview.data.sheets import Sheet
from fourview.errors import FourviewError
from fourview.types import Array

DateOrder = Literal["dmy", "mdy"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIME = re.compile(r"[t ,]+\d{1,2}:\d\d.*")
_DAY_OR_MONTH_FIRST = re.compile(r"(\d{1,2}) ?[/\- ] ?(\d{1,2}) ?[/\- ] ?(\d\d|\d{4})")  # dots mean day first
_EXCEL_DAY = re.compile(r"([2-6]\d{4})([.,]\d+)?")  # a date cell that Excel shows as a number
_EXCEL_DAY_ZERO = date(1899, 12, 30)
_NO_DATE = ("-", "na", "n/a", "nan", "nat", "null", "none")


def read_dates(sheet: Sheet, column: str, order: DateOrder | None = None) -> Array:
    """Return the column as datetime64, with NaT for an empty cell. A given `order` holds for dots too."""
    found = order or _find_order(sheet, column)

    def read(cell: str) -> np.datetime64:
        is_open = _DAY_OR_MONTH_FIRST.fullmatch(_without_time(cell))
        return np.datetime64(_read_date(cell, found if is_open else order or "dmy"), "D")

    return np.array(sheet.parse(column, read, np.datetime64("NaT", "D")), "datetime64[D]")


def looks_like_date(cell: str) -> bool:
    """Return whether the cell is spelled as a date. Excel's day numbers look like any other number."""
    text = _without_time(cell)
    if _EXCEL_DAY.fullmatch(text) or any(word[:3] not in _MONTHS for word in re.findall(r"[a-z]+", text)):
        return False
    for order in get_args(DateOrder):
        with suppress(ValueError):
            return _read_date(text, order) is not None
    return False


def _find_order(sheet: Sheet, column: str) -> DateOrder:
    """Return the order that a day over 12 shows. If none does, and the order matters, refuse the column."""
    cells = sheet.column(column)
    found = {cell: _DAY_OR_MONTH_FIRST.fullmatch(_without_time(cell)) for cell in dict.fromkeys(cells)}
    pairs = {cell: (int(parts[1]), int(parts[2])) for cell, parts in found.items() if parts}
    if any(first > 12 for first, _ in pairs.values()):
        return "dmy"
    if any(second > 12 for _, second in pairs.values()):
        return "mdy"
    for cell, (first, second) in pairs.items():
        if first != second:
            raise FourviewError(
                f"{sheet.row(cells.index(cell)).where}: {column} is {cell!r}, and no date there shows "
                "whether the day or the month comes first; give --date-order dmy or mdy"
            )
    return "dmy"


def _without_time(cell: str) -> str:
    return _TIME.sub("", " ".join(cell.lower().split()))


def _read_date(cell: str, order: DateOrder) -> date | None:
    text = _without_time(cell)
    if text in _NO_DATE:
        return None
    if serial := _EXCEL_DAY.fullmatch(text):
        return _EXCEL_DAY_ZERO + timedelta(int(serial[1]))
    if re.fullmatch(r"(19|20)([,. ]?\d{3}){2}([.,]0+)?", text):  # YYYYMMDD, perhaps formatted as a number
        digits = re.sub(r"\D", "", text)
        text = f"{digits[:4]}-{digits[4:6]}-{digits[6:8]}"
    numbers = re.findall(r"\d+", text)
    months = [_MONTHS.index(word[:3]) + 1 for word in re.findall(r"[a-z]+", text) if word[:3] in _MONTHS]
    if len(numbers) + len(months) != 3 or len(months) > 1 or max(map(len, numbers)) > 4:
        raise ValueError("expected a whole date, such as 2025-04-23")
    if len(numbers[0]) == 4:
        year, month, day = int(numbers[0]), months[0] if months else int(numbers[1]), int(numbers[-1])
    elif months:
        day, month, year = int(numbers[0]), months[0], int(numbers[1])
    elif order == "mdy":
        month, day, year = map(int, numbers)
    else:
        day, month, year = map(int, numbers)
    if year < 100:
        year += 2000 if year < 70 else 1900
    if not 1900 < year < 2100:
        raise ValueError("that year is not plausible")
    return date(year, month, day)
