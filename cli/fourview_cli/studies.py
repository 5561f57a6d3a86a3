"""`fourview inspect` and `score`: studies on disk, with no server."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fourview.errors import FourviewError
from fourview_cli.options import Json, Paths, Repository

if TYPE_CHECKING:
    from fourview.studies import Study


def inspect(
    paths: Paths,
    json: Json = False,
    preview: Annotated[Path | None, Option(help="Write the preprocessed views there, as PNG.")] = None,
    repository: Annotated[Path | None, Option(help="Use its model's settings, not the defaults.")] = None,
) -> None:
    """Show which image fills which view, and what is skipped and why. Needs no model."""
    from fourview.card import Preprocessing
    from fourview.loader import Loader
    from fourview.preparation import prepare
    from fourview.previews import write_previews
    from fourview.repository import active_cards
    from fourview.scoring import prepare_for
    from fourview_cli.tables import print_selection

    cards = active_cards(repository) if repository else {}
    with Loader() as loader:
        for study in find_or_fail(paths):
            if cards:
                prepared = prepare_for(study.uid, study.images, cards, loader)
            else:
                prepared = prepare(study.uid, study.images, Preprocessing(), (), loader)
            selection = write_previews(prepared, preview) if preview else prepared.selection()
            print(selection.model_dump_json(), flush=True) if json else print_selection(selection)


def score(
    paths: Paths,
    repository: Repository = None,
    engine: Annotated[str, Option(help="in-process, or grpc://host:port for a Triton.")] = "in-process",
    json: Json = False,
) -> None:
    """Score files or folders, without a server."""
    from contextlib import closing

    from fourview.engines import open_engine
    from fourview.loader import Loader
    from fourview.scoring import score_study
    from fourview_cli.tables import print_result

    with closing(open_engine(engine, repository)) as models, Loader() as loader:
        if not models.cards:
            models.check()
        for study in find_or_fail(paths):
            result = score_study(study.uid, study.images, models, loader)
            print(result.model_dump_json(), flush=True) if json else print_result(result)


def find_or_fail(paths: list[Path]) -> Iterator["Study"]:
    from fourview.progress import messages
    from fourview.studies import find_studies

    study = None
    for study in find_studies(
        paths, lambda image: messages.print(f"Passed over {image.path}: {image.reason}")
    ):
        yield study
    if study is None:
        raise FourviewError("found no study; pictures that are not DICOM need a manifest")
