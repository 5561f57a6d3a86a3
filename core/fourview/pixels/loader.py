"""Decode and preprocess images on every core, remembering the latest views."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from queue import LifoQueue
from typing import Self, TypeVar

from fourview.dicom.file import is_dicom, read_file
from fourview.dicom.limits import DECODE_SECONDS
from fourview.errors import UnusableImageError, unreadable
from fourview.pixels.decode import NATIVE_SYNTAXES
from fourview.pixels.isolation import Child
from fourview.pixels.preprocess import PreprocessedView, load_view
from fourview.pixels.settings import Preprocessing
from fourview.system.threads import Turns
from fourview.system.workload import core_count

T = TypeVar("T")

REMEMBERED_VIEWS = 256  # 100 MB at 640x640
_REMEMBERED_BYTES = 2**28
_MOST_WORKERS = 16
_SPARE_CHILDREN = 6  # started only to get past images that hang their decoder
_LONGEST_TURN = 2.0  # seconds, after which an image no longer counts as using a core


class Loader:
    """Compressed images meet their decoders in child processes.

    Unless `isolate_all`, uncompressed DICOM is read in a thread, which spares a short job their start.
    """

    def __init__(
        self, workers: int = 0, decode_seconds: float = DECODE_SECONDS, isolate_all: bool = False
    ) -> None:
        self.workers = min(workers or max(core_count(), 2), _MOST_WORKERS)
        self._isolate_all = isolate_all
        spares = _SPARE_CHILDREN if isolate_all and self.workers > 1 else 0
        self._threads = ThreadPoolExecutor(self.workers + spares, "loader")
        self._children = [Child(decode_seconds) for _ in range(self.workers + spares)]
        self._cores = Turns(self.workers, _LONGEST_TURN)
        self._idle: LifoQueue[Child] = LifoQueue()
        for child in self._children:
            self._idle.put(child)
        self._views: OrderedDict[tuple[Path, Preprocessing], Future[PreprocessedView]] = OrderedDict()
        self._lock = threading.Lock()

    def start_children(self) -> None:
        """Start the children now, so that the first study need not wait for them."""
        for child in self._children[-self.workers :]:  # the queue hands these out first
            child.start()

    def view(self, path: Path, settings: Preprocessing) -> Future[PreprocessedView]:
        """Start loading the view, unless it is remembered. A failure is not: it may not happen again."""
        with self._lock:
            known = self._views.get((path, settings))
            if known is None or (known.done() and known.exception()):
                self._views[path, settings] = self._threads.submit(self._load, path, settings)
                view_bytes = settings.height * settings.width * settings.bits // 8
                while len(self._views) > min(REMEMBERED_VIEWS, _REMEMBERED_BYTES // view_bytes):
                    self._views.popitem(last=False)
            return self._views[path, settings]

    def offer(self, path: Path, settings: Preprocessing) -> None:
        """Load the view ahead of need, unless that would hold up views that are needed now."""
        with self._lock:
            busy = sum(not future.done() for future in self._views.values())
        if busy < self.workers:
            self.view(path, settings)

    def submit(self, function: Callable[..., T], path: Path, *arguments: object) -> Future[T]:
        """Run a function that decodes the file. It and its arguments must pickle."""
        return self._threads.submit(self._run, function, path, *arguments)

    def forget(self, paths: set[Path]) -> None:
        with self._lock:
            for key in [key for key in self._views if key[0] in paths]:
                del self._views[key]

    def _load(self, path: Path, settings: Preprocessing) -> PreprocessedView:
        return self._run(load_view, path, settings)

    def _run(self, function: Callable[..., T], path: Path, *arguments: object) -> T:
        with unreadable("cannot read the file"):
            if not self._isolate_all and is_dicom(path) and read_file(path, 0).syntax in NATIVE_SYNTAXES:
                return function(path, *arguments)
        with self._cores.take():
            child = self._idle.get()
            try:
                return child.call(function, path, *arguments)
            except OSError as error:
                reason = f"cannot start the decoder: {error.strerror}"
                raise UnusableImageError("temporary", reason) from error
            finally:
                self._idle.put(child)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for child in self._children:
            child.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
