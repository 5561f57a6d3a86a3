"""A result as one row of a table."""

from collections.abc import Iterable

from fourview.result import Result


def result_row(result: Result, columns: Iterable[str], **cells: object) -> dict[str, object]:
    """Return the value of each column.

    A column names one of the given `cells`, a field of the result, or a field of a breast, which is spelled
    as `L_score` or as `left_score`.
    """
    cells["notices"] = " ".join(result.notices)
    for side, breast in result.breasts.items():
        for field, value in breast:
            cells[f"{side}_{field}"] = cells[f"{side.word}_{field}"] = value
    return {name: cells[name] if name in cells else getattr(result, name) for name in columns}
