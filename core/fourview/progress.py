"""Progress on standard error, so that standard output holds results alone."""

from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """A bar on a terminal; elsewhere one line at the start."""
    total = len(items) if isinstance(items, Sized) else total
    if not messages.is_terminal:
        messages.print(f"{description} ({total})" if total else description)
        return iter(items)
    return iter(track(items, description, total, console=messages))
