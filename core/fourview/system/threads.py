"""Work on many items at once, in bounded memory."""

import threading
import time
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


class Turns:
    """Lets `count` threads work at once. One that overstays `seconds` keeps no other waiting."""

    def __init__(self, count: int, seconds: float) -> None:
        self._count, self._seconds = count, seconds
        self._ends: list[float] = []
        self._changed = threading.Condition()
        self._next = threading.Lock()  # held by the thread whose turn is next

    @contextmanager
    def take(self) -> Iterator[None]:
        with self._next, self._changed:
            while len(running := [end for end in self._ends if end > time.monotonic()]) >= self._count:
                self._changed.wait(min(running) - time.monotonic())
            self._ends.append(end := time.monotonic() + self._seconds)
        try:
            yield
        finally:
            with self._changed:
                self._ends.remove(end)
                self._changed.notify()
