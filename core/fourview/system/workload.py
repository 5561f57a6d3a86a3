"""How a process shares its cores among exams."""

import math
import os
from dataclasses import dataclass, field
from typing import Self

# For a process that handles whole images, which would spend up to a third of its time on page faults.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}

_MOST_LANES = 16  # each holds an exam's feature maps, and all share the interpreter's lock


def core_count() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Workload:
    """A share-out of the cores. By default one exam at a time gets them all, which suits a server."""

    lanes: int = 1  # exams at once
    threads: int = field(default_factory=core_count)  # for each of those

    @classmethod
    def of(cls, exams: int) -> Self:
        """Return the workload that finishes this many exams soonest, by running them side by side."""
        threads = math.ceil(core_count() / min(exams, _MOST_LANES))
        return cls(core_count() // threads, threads)
