"""Tell a Triton that hangs from one that is merely busy.

How long an answer takes says nothing, since queues and models may be of any size. But a busy Triton uses the
processor, and a hung one does not.
"""

import contextlib
from typing import NamedTuple

import psutil

SAMPLE_SECONDS = 2.0
SAMPLES = 3  # in a row that must show a hang
_IDLE_CPU_SECONDS = 0.1  # over those samples; Triton's own polling uses far less


class Sample(NamedTuple):
    """The state of Triton's processes at one moment."""

    cpu_seconds: float  # used so far
    paused: bool  # whether any is stopped by a signal
    probe: object | None  # names the probe that awaits its answer, if any


def take_sample(pid: int, probe: object | None) -> Sample:
    """Return the state of the processes below `pid`."""
    cpu_seconds, paused = 0.0, False
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error), process.oneshot():
            times = process.cpu_times()
            cpu_seconds += times.user + times.system + times.children_user + times.children_system
            paused |= process.status() == psutil.STATUS_STOPPED
    return Sample(cpu_seconds, paused, probe)


def find_hang(samples: list[Sample]) -> str | None:
    """Return how Triton hangs, if its latest samples show that it does."""
    if len(samples) < SAMPLES:
        return None
    first, last = samples[-SAMPLES], samples[-1]
    if all(sample.paused for sample in samples[-SAMPLES:]):
        return "one of its processes stays paused"
    if first.probe and first.probe is last.probe and last.cpu_seconds - first.cpu_seconds < _IDLE_CPU_SECONDS:
        return "it neither answers nor works"
    return None
