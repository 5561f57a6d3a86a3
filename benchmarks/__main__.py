import argparse
import faulthandler
import multiprocessing
import sys
import tempfile
from pathlib import Path

from benchmarks import commands, load, outside, serving, training, validation
from benchmarks.inputs import SIZES
from benchmarks.timing import hardware
from tests.support.forms import SYNTAXES

SPEED = (
    *(serving.study, serving.model, serving.receiving, serving.throughput, outside.outside),
    *(commands.images, commands.cold, commands.archive, commands.importing, training.epoch),
)
LOAD = (
    load.growth,
    load.soak,
    load.scale,
    load.objects,
    load.similar,
    load.faults,
    serving.shadow,
    validation.validation,
)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in SPEED + LOAD}

parser = argparse.ArgumentParser(
    "python -m benchmarks",
    epilog="\n".join(f"{name:11} {benchmark.__doc__}" for name, benchmark in BENCHMARKS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("names", nargs="*", metavar="NAME", help="by default, those from study to epoch")
parser.add_argument("--repository", type=Path, help="for speed, with FV-Net at 640x640")
parser.add_argument("--run", type=Path, help="the run that the repository's FV-Net came from")
parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
parser.add_argument("--forms", nargs="+", choices=SYNTAXES, default=SYNTAXES, help="transfer syntaxes")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--count", type=int, default=1000, help="studies for growth and soak; faults for faults")
options = parser.parse_args()
if unknown := set(options.names) - set(BENCHMARKS):
    parser.error(f"no benchmark is named {unknown.pop()}")
chosen = [BENCHMARKS[name] for name in options.names] or SPEED
chosen_with_ours = set(chosen) - {validation.validation, outside.outside}
if not options.repository and chosen_with_ours:
    parser.error("these benchmarks need --repository")
if not options.run and chosen_with_ours & set(SPEED):
    parser.error("the speed benchmarks need --run")

faulthandler.enable()
print(hardware())
for benchmark in chosen:
    print(f"\n{benchmark.__name__}: {benchmark.__doc__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        # Apart, so that none inherits another's threads or allocator settings.
        process = multiprocessing.get_context("fork").Process(target=benchmark, args=(options, Path(folder)))
        process.start()
        process.join()
    if process.exitcode:
        sys.exit(f"{benchmark.__name__} failed with status {process.exitcode}")
