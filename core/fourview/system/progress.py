"""Progress on standard error, so that standard output holds results alone."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

_LINE_SECONDS = 30

messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress(
    items: Iterable[T], description: str, total: int | None = None, shown: bool = True
) -> Iterator[T]:
    """Yield the items. Show a bar on a terminal; elsewhere print a line at first, and then two a minute."""
    total = len(items) if isinstance(items, Sized) else total
    if not shown:
        yield from items
    elif messages.is_terminal:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=messages, redirect_stdout=sys.stdout.isatty()) as bar:
            yield from bar.track(items, total, description=description)
    else:
        messages.print(f"{description} ({total})" if total else description)
        printed_at = time.monotonic()
        for done, item in enumerate(items):
            if time.monotonic() > printed_at + _LINE_SECONDS:
                messages.print(f"{description}: {done} of {total}" if total else f"{description}: {done}")
                printed_at = time.monotonic()
            yield item


def printable(text: str) -> str:
    """Return the text without control characters, so that a header cannot steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
