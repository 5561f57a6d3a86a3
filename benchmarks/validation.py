"""`fourview validate` on a large screening programme."""

import json
import os
import subprocess
import time

from tests.support.commands import FOURVIEW
from tests.support.registry import write_programme


def validation(options, folder):
    """`validate` on 50,000 and 500,000 exams, with one outcome row a breast, 21 subgroups and recalls."""
    seconds = []
    for count in (50_000, 500_000):
        scores, outcomes = write_programme(folder, count)
        command = [FOURVIEW, "validate", scores, "--outcomes", outcomes, "--out", folder, "--json"]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            flow = json.load(process.stdout)["flow"]
            megabytes = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
        seconds.append(time.perf_counter() - start)
        ratio = seconds[-1] / seconds[0]
        print(
            f"{flow['exams']} exams: {seconds[-1]:.1f} s ({ratio:.1f}x), peak {megabytes:.0f} MB", flush=True
        )
