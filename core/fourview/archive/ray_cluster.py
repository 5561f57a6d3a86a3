"""Score on a running Ray cluster, whose nodes see the files where this machine does."""

import logging
import os
import socket
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeAlias
from urllib.parse import urlsplit

import cv2
import ray

from fourview import __version__
from fourview.archive.scorer import JobModels, PendingResult, Scorer, StartScoring
from fourview.data.studies import StudyFiles
from fourview.errors import FourviewError
from fourview.models.scoring import is_demo, unscored
from fourview.result import Result, Selection
from fourview.system.workload import Workload

_TRIES = 6  # of a study that meets mishaps
# What may befall any study on a cluster, and how its result then puts it. Other errors end the job.
_MISHAPS: dict[type[Exception], str] = {
    ray.exceptions.WorkerCrashedError: "its Ray worker died",
    ray.exceptions.NodeDiedError: "its Ray node died",
    ray.exceptions.LocalRayletDiedError: "its Ray node died",
    ray.exceptions.OutOfMemoryError: "its Ray node ran out of memory",
    ray.exceptions.ObjectStoreFullError: "its Ray node ran out of memory",
    MemoryError: "its Ray worker ran out of memory",
    ray.exceptions.OutOfDiskError: "its Ray node ran out of disk space",
    ray.exceptions.ObjectLostError: "Ray lost its result",
}
_CONNECT_SECONDS = 10

_Task: TypeAlias = "ray.ObjectRef[Result]"


@contextmanager
def on_cluster(address: str, models: JobModels) -> Iterator[StartScoring]:
    """Yield a function that starts scoring a study. A program that is already connected stays so."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(address)
            stack.callback(ray.shutdown)
        # Given any retries, Ray would retry without end a task that runs out of memory. So `wait` retries.
        task = ray.remote(num_cpus=1, max_retries=0)(_score)
        described = models.model_dump_json()

        def start(study: StudyFiles) -> PendingResult:
            submit = partial(
                task.remote, __version__, described, study, [*filter(os.path.exists, study.paths)]
            )
            return partial(wait, study.uid, submit(), submit)

        def wait(uid: str, started: _Task, submit: Callable[[], _Task], tries: int = 1) -> Result:
            try:
                return ray.get(started)
            except (ray.exceptions.RayError, MemoryError) as error:
                mishap = _describe_mishap(error)
            if tries < _TRIES:
                return wait(uid, submit(), submit, tries + 1)
            return unscored(Selection(study_uid=uid), f"{mishap} {tries} times", is_demo(models.cards))

        yield start


def _describe_mishap(error: Exception) -> str:
    """Return what befell the study. Raise FourviewError if the error is no mishap, but a fault to mend."""
    cause = getattr(error, "cause", error)  # of an error that the task itself raised
    for kind, description in _MISHAPS.items():
        if isinstance(cause, kind):
            return description
    raise FourviewError(f"on the Ray cluster: {str(cause) or repr(cause)}") from error


def _connect(address: str) -> None:
    """Join a cluster. Never start one: it listens on every interface, and asks a cloud metadata service."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address  # as Ray would
    try:
        if address != "auto":
            head = urlsplit(address if "://" in address else f"//{address}")
            if not head.port:
                raise ValueError("expected HOST:PORT, ray://HOST:PORT or auto")
            # Ray itself would try for minutes.
            socket.create_connection((head.hostname, head.port), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise FourviewError(f"cannot join a Ray cluster at {address}: {error}") from None


def _score(version: str, models: str, study: StudyFiles, visible_paths: Sequence[Path]) -> Result:
    """Score the study on a node. A file that only this node lacks is an error, not a bad file."""
    if version != __version__:
        raise FourviewError(f"{socket.gethostname()} has fourview {__version__}, not {version}")
    for path in visible_paths:
        if not path.exists():
            raise FourviewError(f"{socket.gethostname()} cannot see {path}; the nodes need shared storage")
    return _scorer(models).score(study)


@lru_cache(maxsize=1)
def _scorer(models: str) -> Scorer:
    warnings.filterwarnings("ignore", module="pydicom")  # they quote headers, and Ray keeps logs
    cv2.setNumThreads(1)
    return Scorer(JobModels.model_validate_json(models), Workload(lanes=1, threads=1))
