import argparse
import tempfile
from pathlib import Path

from benchmarks import load, speed
from benchmarks.inputs import SIZES
from tests.support.faults import run_faults


def faults(options, folder):
    """Kill the gateway and Triton at seeded moments, take the destination away and fill the disk."""
    print(run_faults(options.repository, folder, options.count))


BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(speed.study, speed.images, speed.model, speed.throughput, speed.receiving, speed.cold),
        *(load.soak, load.scale, load.similar, faults),
    )
}

parser = argparse.ArgumentParser(
    "python -m benchmarks",
    epilog="\n".join(f"{name:11} {benchmark.__doc__}" for name, benchmark in BENCHMARKS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("names", nargs="+", choices=BENCHMARKS)
parser.add_argument("--repository", type=Path, help="for the speed benchmarks, with FV-Net at 640x640")
parser.add_argument("--run", type=Path, help="the run that the repository's FV-Net came from")
parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["standard"])
parser.add_argument("--forms", nargs="+", choices=speed.SYNTAXES, help="transfer syntaxes")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--count", type=int, default=100, help="studies for soak; kills for faults")
options = parser.parse_args()
for name in options.names:
    with tempfile.TemporaryDirectory() as folder:
        BENCHMARKS[name](options, Path(folder))
