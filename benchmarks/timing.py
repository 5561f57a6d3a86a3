"""Time contenders in turn, so that drift falls on all alike."""

import platform
import time
from pathlib import Path

import numpy as np

from fourview.system.workload import core_count


def compare(title, contenders, rounds, before=lambda: None):
    """Prints each one's median and p95, and how many times as long it takes as the first.

    A contender that returns a `perf_counter` time is timed from then.
    """
    seconds = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            before()
            start = time.perf_counter()
            returned = contender()
            start = returned if isinstance(returned, float) else start
            seconds[name].append(time.perf_counter() - start)
    measured = {
        name: np.percentile(times[1:], (50, 95)) * 1000 for name, times in seconds.items()
    }  # less the warm-up
    ours = next(iter(measured.values()))[0]
    cells = [
        f"{name} {median:.0f} ms (p95 {p95:.0f}, {median / ours:.2f}x)"
        for name, (median, p95) in measured.items()
    ]
    print(f"{title}: {'; '.join(cells)}", flush=True)


def hardware():
    details = dict(
        map(str.strip, line.partition(":")[::2]) for line in Path("/proc/cpuinfo").read_text().splitlines()
    )
    vectors = {"avx2", "avx512f", "avx512_bf16", "amx_bf16"} & set(details.get("flags", "").split())
    name = details.get("model name", platform.machine())
    return f"{core_count()} cores of {name} ({', '.join(sorted(vectors))})"
