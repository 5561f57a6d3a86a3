"""`fourview validate` on a large screening programme."""

import json
import subprocess
import sys
import time

from tests.support.commands import FOURVIEW
from tests.support.registry import write_programme

# A child's peak memory starts from its parent's, so a small process stands between.
_WITH_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def validation(options, folder):
    """`validate` on 50,000 and 500,000 exams, with one outcome row a breast, 21 subgroups and recalls."""
    seconds = []
    for count in (50_000, 500_000):
        scores, outcomes = write_programme(folder, count)
        command = [FOURVIEW, "validate", scores, "--outcomes", outcomes, "--out", folder, "--json"]
        start = time.perf_counter()
        done = subprocess.run([sys.executable, "-c", _WITH_PEAK, *command], capture_output=True, check=True)
        found, kilobytes = map(json.loads, done.stdout.splitlines())
        flow, megabytes = found["flow"], kilobytes / 1024
        seconds.append(time.perf_counter() - start)
        ratio = seconds[-1] / seconds[0]
        print(
            f"{flow['exams']} exams: {seconds[-1]:.1f} s ({ratio:.1f}x), peak {megabytes:.0f} MB", flush=True
        )
