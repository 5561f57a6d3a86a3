"""Work on many items at once, in bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def prefetch(started: Iterable[T], count: int) -> Iterator[T]:
    """Yield the items of a lazy iterable, drawing each one `count` items before it is needed."""
    items = iter(started)
    waiting = deque(islice(items, count))
    while waiting:
        waiting.extend(islice(items, 1))
        yield waiting.popleft()


@contextmanager
def thread_pool(count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of threads. Work that has not begun when the block ends is dropped."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
