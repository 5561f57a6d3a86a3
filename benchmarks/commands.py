"""Commands that work on files, beside the scripts that a user would write."""

import subprocess
from functools import partial

from benchmarks import baselines
from benchmarks.inputs import Study, mixed_archive, phantom_archive
from benchmarks.timing import compare
from fourview.dicom.describe import describe
from fourview.pixels.loader import Loader
from fourview.pixels.settings import Preprocessing
from tests.support.commands import fourview

_IMPORTED_STUDIES = 2000


def images(options, folder):
    """Reading and preprocessing one image, for each size and transfer syntax."""
    with Loader() as loader:

        def ours(path):
            loader.forget({path})
            loader.view(describe(path).path, Preprocessing()).result()

        for size in options.sizes:
            for form in options.forms:
                with Study(folder / "image", size, form, views=1) as made:
                    (path,) = made.paths
                    contenders = {
                        "fourview": partial(ours, path),
                        "plain": partial(baselines.preprocess, path),
                    }
                    compare(f"{size} {form}", contenders, options.rounds)


def cold(options, folder):
    """Whole commands on one study, from a cold process."""
    compare("--help", {"fourview": partial(fourview, "--help")}, 4 * options.rounds)
    for size in options.sizes:
        with Study(folder / "study", size) as made:
            contenders = {
                "fourview": partial(fourview, "score", made.folder, "--repository", options.repository),
                "plain": partial(_script, "one", "plain", options.run, *made.paths),
                "stock": partial(_script, "one", "stock", baselines.literal_graph(options.run), *made.paths),
            }
            compare(f"score, {size}", contenders, options.rounds)
            _compare_inspect(f"inspect, {size}", made.folder, options)


def archive(options, folder):
    """Whole commands on every real exam, in mixed sizes and syntaxes. The scripts run a process a core."""
    count, output = mixed_archive(folder / "archive"), folder / "scores.csv"

    def forget():
        for path in folder.glob("scores.*"):
            path.unlink()

    contenders = {
        "fourview": partial(
            fourview, "score", folder / "archive", "--repository", options.repository, "-o", output
        ),
        "stock": partial(_script, "archive", baselines.literal_graph(options.run), folder / "archive"),
    }
    compare(f"score, {count} studies", contenders, options.rounds, forget)
    _compare_inspect(f"inspect, {count} studies", folder / "archive", options)


def importing(options, folder):
    """`data import` of a DICOM folder with a label sheet."""
    sheet, images = folder / "labels.csv", folder / "images"
    uids = phantom_archive(images, _IMPORTED_STUDIES, (128, 104))
    rows = (f"{uid},{side},{number % 2}\n" for number, uid in enumerate(uids) for side in "LR")
    sheet.write_text("study_id,laterality,label\n" + "".join(rows))
    contenders = {
        "fourview": partial(
            fourview, "data", "import", "dicom", images, "--labels", sheet, "-o", folder / "a.csv"
        ),
        "plain": partial(_script, "manifest", images, sheet, folder / "b.csv"),
    }
    compare(f"{len(uids)} studies", contenders, options.rounds)


def _compare_inspect(title, folder, options):
    contenders = {
        "fourview": partial(fourview, "inspect", folder),
        "plain": partial(_script, "views", folder),
    }
    compare(title, contenders, options.rounds)


def _script(*arguments):
    subprocess.run([*baselines.COMMAND, *arguments], check=True, capture_output=True)
