"""Errors whose message is meant for the user."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from pydantic import ValidationError

Cause = Literal[
    "unreadable",
    "limit",
    "not_mammogram",
    "label",
    "view",
    "kind",
    "pixels",
    "rejected",
    "replaced",  # by another copy of the same exposure
    "temporary",  # the machine's trouble, not the image's: worth trying again
    "other",
]
_OPENCV_NO_MEMORY = -4


class FourviewError(Exception):
    """A fault that the user can mend; shown without a traceback."""


class EngineError(FourviewError):
    """The model could not be run, or gave no usable number."""


class EngineUnavailableError(EngineError):
    """The engine cannot be reached or does not answer in time, whatever it is asked."""


class NoModelError(EngineUnavailableError):
    """The engine answers, but has no live model that works."""


class BadVersionError(EngineError):
    """A version of a model is itself at fault, so that trying it again would not help."""


class CanaryError(BadVersionError):
    """A model does not give the logits that its card records for the canaries."""


class UnusableImageError(FourviewError):
    """Why an image fills no view. `cause` groups the reasons."""

    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(cause, reason)
        self.cause = cause
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


@contextmanager
def unreadable(what: str) -> Iterator[None]:
    """Turn whatever a parser or decoder raises into a reason. A failed read is not a damaged file."""
    try:
        yield
    except UnusableImageError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "code", None) == _OPENCV_NO_MEMORY:
            raise UnusableImageError("temporary", "there was not enough memory to read the file") from error
        # pydicom raises an OSError of its own, with the real one as its context.
        for found in (error, error.__context__):
            if isinstance(found, OSError) and found.errno not in (None, errno.EINVAL):  # EINVAL: a wild seek
                raise UnusableImageError("temporary", f"cannot read the file: {found.strerror}") from error
        raise UnusableImageError("unreadable", what) from error


@contextmanager
def database_errors(name: object) -> Iterator[None]:
    import sqlite3

    try:
        yield
    except sqlite3.Error as error:
        busy = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
        raise FourviewError(f"{name}: {'another job is using it' if busy else error}") from None


def explain(error: "ValidationError") -> str:
    """Name each wrong field and its fault, without echoing values: one may be a secret."""
    faults = []
    for fault in error.errors():
        name = ".".join(map(str, fault["loc"]))
        message = "no such setting" if fault["type"] == "extra_forbidden" else fault["msg"]
        faults.append(f"{name}: {message}".removeprefix(": ").replace("Value error, ", ""))
    return "; ".join(faults)
