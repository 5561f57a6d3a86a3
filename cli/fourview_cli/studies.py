"""`fourview inspect` and `score`: studies on disk, with no server."""

import gc
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fourview.errors import FourviewError
from fourview_cli.options import Json, Paths, Repository

if TYPE_CHECKING:
    from fourview.data.studies import StudyFiles
    from fourview.result import Selection


def inspect(
    paths: Paths,
    json: Json = False,
    preview: Annotated[Path | None, Option(help="Write the preprocessed views there, as PNG.")] = None,
    repository: Annotated[Path | None, Option(help="Use its model's settings, not the defaults.")] = None,
) -> None:
    """Show which image fills which view, and what is skipped and why. Needs no model."""
    with _without_garbage_collection():
        import cv2

        from fourview.exams.preparation import prepare
        from fourview.exams.previews import write_previews
        from fourview.models.repository import active_cards
        from fourview.models.scoring import prepare_for
        from fourview.pixels.loader import Loader
        from fourview.pixels.settings import Preprocessing
        from fourview.system.threads import prefetch, thread_pool
        from fourview_cli.tables import print_selection

    def select(study: "StudyFiles") -> "Selection":
        if cards:
            prepared = prepare_for(study.uid, study.images, cards, loader)
        else:
            prepared = prepare(study.uid, study.images, Preprocessing(), (), loader)
        loader.forget(set(study.paths))
        return write_previews(prepared, preview) if preview else prepared.selection()

    cv2.setNumThreads(1)  # images are preprocessed side by side instead
    cards = active_cards(repository) if repository else {}
    with Loader() as loader, thread_pool(loader.workers) as pool:
        for future in prefetch((pool.submit(select, study) for study in find_or_fail(paths)), loader.workers):
            selection = future.result()
            if json:
                print(selection.model_dump_json(), flush=True)
            else:
                print_selection(selection)


def score(
    paths: Paths,
    repository: Repository = None,
    engine: Annotated[str, Option(help="in-process, or grpc://host:port for a Triton.")] = "in-process",
    json: Json = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Write a .csv, .parquet or .jsonl file. The same command resumes."),
    ] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Score on that Ray cluster.")] = None,
) -> None:
    """Score files, folders or whole archives, without a server."""
    with _without_garbage_collection():
        import cv2

        from fourview.api import Options, iter_scores, write_scores
        from fourview_cli.tables import print_result, print_summary

    cv2.setNumThreads(1)
    options = Options(repository=repository, engine=engine, ray=ray, progress=True)
    if output:
        if json:
            raise FourviewError(
                "give --json or --output, not both; an output named .jsonl holds the same lines"
            )
        print_summary(write_scores(paths, output, **options))
        return
    with closing(iter_scores(paths, **options)) as results:
        for result in results:
            if json:
                print(result.model_dump_json(), flush=True)
            else:
                print_result(result)


def find_or_fail(paths: list[Path]) -> Iterator["StudyFiles"]:
    from fourview.data.studies import Studies, report_stray

    with closing(Studies(paths, report_stray)) as studies:
        studies.require_some()
        yield from studies


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Keep the collector from ever walking what is imported here, which lives until the exit."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
