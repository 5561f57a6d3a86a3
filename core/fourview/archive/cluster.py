"""Score on a running Ray cluster, whose nodes see the files where this machine does."""

import logging
import os
import socket
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import ray

from fourview import __version__
from fourview.archive.scorer import Models, Promise, Scorer, Start
from fourview.data.studies import StudyFiles
from fourview.errors import FourviewError
from fourview.models.scoring import is_demo, unscored
from fourview.result import Result, Selection
from fourview.system.workload import Workload

_RETRIES = 5  # of a study whose worker has died
_CONNECT_SECONDS = 10


@contextmanager
def on_cluster(address: str, models: Models) -> Iterator[Start]:
    """A function that starts scoring a study. A program that is already connected stays so."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(address)
            stack.callback(ray.shutdown)
        task, described = ray.remote(num_cpus=1, max_retries=_RETRIES)(_score), models.model_dump_json()

        def start(study: StudyFiles) -> Promise:
            seen = [*filter(os.path.exists, study.paths_on_disk)]
            return partial(wait, study.uid, task.remote(__version__, described, study, seen))

        def wait(uid: str, started: "ray.ObjectRef[Result]") -> Result:
            try:
                return ray.get(started)
            except ray.exceptions.WorkerCrashedError:
                reason = f"its Ray worker died {_RETRIES + 1} times"
                return unscored(Selection(study_uid=uid), reason, is_demo(models.cards))
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", error)
                raise FourviewError(f"on the Ray cluster: {str(cause) or repr(cause)}") from error

        yield start


def _connect(address: str) -> None:
    """Never starts a cluster: one listens on every interface, and asks the cloud's metadata service."""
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


def _score(version: str, models: str, study: StudyFiles, seen: Sequence[Path]) -> Result:
    """Runs on a node. A file that only this node lacks must not pass for a bad file."""
    if version != __version__:
        raise FourviewError(f"{socket.gethostname()} has fourview {__version__}, not {version}")
    for path in seen:
        if not path.exists():
            raise FourviewError(f"{socket.gethostname()} cannot see {path}; the nodes need shared storage")
    return _scorer(models).score(study)


@lru_cache(maxsize=1)
def _scorer(models: str) -> Scorer:
    warnings.filterwarnings("ignore", module="pydicom")  # they quote headers, and Ray keeps logs
    cv2.setNumThreads(1)
    return Scorer(Models.model_validate_json(models), Workload(lanes=1, threads=1))
