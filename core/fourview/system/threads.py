"""Work on many items at once, in bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def ahead(started: Iterable[T], count: int) -> Iterator[T]:
    """The items of a lazy iterable, each drawn `count` items before it is needed."""
    items = iter(started)
    waiting = deque(islice(items, count))
    while waiting:
        waiting.extend(islice(items, 1))
        yield waiting.popleft()


@contextmanager
def thread_pool(count: int) -> Iterator[ThreadPoolExecutor]:
    """What has not begun when the block ends is dropped."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
