"""Tell a Triton that hangs from one that is merely busy.

How long an answer takes says nothing, since queues and models may be of any size. But a busy Triton uses the
processor, and a hung one does not.
"""

import contextlib
from typing import NamedTuple

import psutil

SHADOW_PROCESS = "fourview-shadow"  # the name that a shadow's stub takes, since its faults are not Triton's
SAMPLE_SECONDS = 2.0
SAMPLES = 3  # in a row that must show a hang
_IDLE_CPU_SECONDS = 0.1  # over those samples; Triton's own polling uses far less


class Sample(NamedTuple):
    """The state of Triton's processes at one moment."""

    cpu_seconds: float  # used so far
    halted: bool  # whether any is paused by a signal, or a backend's stub has died
    probe: object | None  # names the probe that awaits its answer, if any


def take_sample(pid: int, probe: object | None) -> Sample:
    """Return the state of the processes below `pid`."""
    cpu_seconds, halted = 0.0, False
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error), process.oneshot():
            if process.name() == SHADOW_PROCESS:
                continue
            times = process.cpu_times()
            cpu_seconds += times.user + times.system + times.children_user + times.children_system
            halted |= _is_halted(process)
    return Sample(cpu_seconds, halted, probe)


def find_hang(samples: list[Sample]) -> str | None:
    """Return how Triton hangs, if its latest samples show that it does."""
    if len(samples) < SAMPLES:
        return None
    first, last = samples[-SAMPLES], samples[-1]
    if all(sample.halted for sample in samples[-SAMPLES:]):
        return "one of its processes stays paused or has died"
    if first.probe and first.probe is last.probe and last.cpu_seconds - first.cpu_seconds < _IDLE_CPU_SECONDS:
        return "it neither answers nor works"
    return None


def _is_halted(process: psutil.Process) -> bool:
    """Return whether it is paused, or is a dead stub, which Triton leaves a zombie and never replaces."""
    status = process.status()
    is_dead_stub = status == psutil.STATUS_ZOMBIE and process.name().startswith("triton")
    return bool(is_dead_stub or status == psutil.STATUS_STOPPED)
