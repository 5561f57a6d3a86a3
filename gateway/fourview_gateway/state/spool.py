"""Received objects on disk, under random names."""

import contextlib
import hashlib
import os
import secrets
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

import xxhash

from fourview.dicom.describe import read_header
from fourview.dicom.file import read_file
from fourview.dicom.image import Image
from fourview.errors import FourviewError, UnusableImageError
from fourview_gateway.settings import Settings
from fourview_gateway.state.facts import Facts, read_facts

_CHECK_EVERY = 64 * 2**20
_FLUSH_EVERY = 2 * 2**20


class RefusedError(FourviewError):
    """The object was not stored, and sending it again will not help."""

    status = 0xC000  # cannot understand
    image: Image | None = None  # what its header says, if it could be read


class OutOfResourcesError(RefusedError):
    """The object was not stored; the sender should try later."""

    status = 0xA700


class Spool:
    """A file in `images` is unacknowledged while a marker of the same name stands in `incoming`."""

    def __init__(self, settings: Settings) -> None:
        self.images, self.markers = settings.state / "images", settings.state / "incoming"
        self.largest = settings.max_object_mb * 2**20
        self._reserve = settings.min_free_mb * 2**20
        self._transfers: set[Transfer] = set()
        self._lock = threading.Lock()
        for folder in (self.images, self.markers):
            folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(settings.state)

    def begin(self) -> "Transfer":
        transfer = Transfer(self)
        with self._lock:
            self._transfers.add(transfer)
        return transfer

    def end(self, transfer: "Transfer") -> None:
        with self._lock:
            self._transfers.discard(transfer)

    def transfers(self) -> list["Transfer"]:
        with self._lock:
            return list(self._transfers)

    def is_arriving(self, study_uid: str) -> bool:
        return any(transfer.study_uid() == study_uid for transfer in self.transfers())

    def put_back(self, received: Path, name: str) -> None:
        """Give a received file the name of the lost or damaged one that it mends."""
        received.replace(self.images / name)
        sync_folder(self.images)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.images).free

    def has_room(self) -> bool:
        return self.free_bytes() > self._reserve

    def sweep(self, is_indexed: Callable[[str], bool]) -> None:
        """Remove what a crash left half received."""
        for marker in self.markers.iterdir():
            if not is_indexed(marker.name):
                (self.images / marker.name).unlink(missing_ok=True)
            marker.unlink()


class Transfer:
    """One object on its way to disk. A fault is kept for `finish`, since the sender must be heard out."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self.path = spool.images / f"{secrets.token_hex(16)}.dcm"
        self.size = 0
        self._hash = xxhash.xxh3_128()
        self._study_uid = ""
        self._facts: Facts | None = None
        self._parsing = threading.Lock()
        self._flushed = 0
        self._fault: RefusedError | None = None
        self._descriptor: int | None = None

    def write(self, data: bytes | memoryview) -> None:
        if self._fault:
            return
        try:
            self._write(memoryview(data))
        except (OSError, RefusedError) as error:
            self._fault = error if isinstance(error, RefusedError) else _no_room(error)
            self.close(keep=False)

    def _write(self, data: memoryview) -> None:
        before, self.size = self.size, self.size + len(data)
        if self.size > self._spool.largest:
            raise RefusedError(f"over the limit of {self._spool.largest // 2**20} MB an object")
        if (before - 1) // _CHECK_EVERY != self.size // _CHECK_EVERY and not self._spool.has_room():
            raise OutOfResourcesError("the disk is nearly full")
        if self._descriptor is None:
            (self._spool.markers / self.path.name).touch(0o600)
            self._descriptor = os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
        self._hash.update(data)
        while data:
            data = data[os.write(self._descriptor, data) :]
        if self.size - self._flushed >= _FLUSH_EVERY and hasattr(os, "posix_fadvise"):
            # Starts the write-back now, so that fsync has little left to wait for.
            os.posix_fadvise(
                self._descriptor, self._flushed, self.size - self._flushed, os.POSIX_FADV_DONTNEED
            )
            self._flushed = self.size

    def finish(self) -> tuple[str, Facts]:
        """Return the digest and the facts of the whole object."""
        if self._fault or not self.size:
            raise self._fault or RefusedError("the object is empty")
        with self._parsing:
            self._facts = self._facts or read_facts(self.path, *read_header(self.path))
            self._study_uid = self._facts.image.study_uid
        return self._hash.hexdigest(), self._facts

    def sync(self) -> None:
        assert self._descriptor is not None
        os.fsync(self._descriptor)
        sync_folder(self._spool.images)

    def close(self, keep: bool) -> None:
        """End the transfer, and remove its file unless `keep`. Only the first call counts."""
        self._fault = self._fault or RefusedError("the transfer has ended")
        descriptor, self._descriptor = self._descriptor, None
        with contextlib.suppress(OSError):
            if descriptor is not None:
                os.close(descriptor)
                if not keep:
                    self.path.unlink()
            (self._spool.markers / self.path.name).unlink()
        self._spool.end(self)

    def study_uid(self) -> str:
        """Return the study that the object belongs to, or "" if too little of it has arrived."""
        with self._parsing, contextlib.suppress(UnusableImageError, OSError):
            if not (self._study_uid or self._facts):
                size, file = self.path.stat().st_size, read_file(self.path)
                facts = read_facts(self.path, file.header)
                self._study_uid = facts.image.study_uid
                if size > 2 * (file.start + file.pixel_offset):  # the header is whole, even if deflated
                    self._facts = facts
        return self._study_uid


def is_intact(path: Path, digest: str) -> bool:
    """Return whether the file still holds the bytes that were received, as far as those are known."""
    try:
        with path.open("rb") as file:
            return digest in ("", hashlib.file_digest(file, xxhash.xxh3_128).hexdigest())
    except OSError:
        return False


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _no_room(error: OSError) -> OutOfResourcesError:
    return OutOfResourcesError(f"cannot write: {error.strerror}")
