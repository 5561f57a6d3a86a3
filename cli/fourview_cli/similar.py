"""Define `fourview similar`, which finds the indexed cases that look like a study."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from fourview.errors import FourviewError
from fourview_cli.options import Data, Json, Paths, Repository
from fourview_cli.studies import find_or_fail

if TYPE_CHECKING:
    from fourview.similar.index import Index
    from fourview.similar.signatures import Signature

app = Typer(no_args_is_help=True, help="Find similar cases.")

IndexFile = Annotated[Path, Argument(metavar="INDEX", help="The index's file.")]


@app.command()
def build(
    index: IndexFile,
    data: Data,
    repository: Repository = None,
    signature: Annotated[
        str | None,
        Option(
            help="A model's name, for its features; or curvelet.",
            show_default="a live model that has features, else curvelet",
        ),
    ] = None,
) -> None:
    """Make an index of a manifest's breasts, bar the test split, or add new ones to it."""
    from fourview.open_engine import open_engine
    from fourview.similar.indexing import index_manifest
    from fourview.similar.signatures import Curvelets, ModelFeatures

    chosen: Signature = Curvelets()
    if index.exists() and not signature:
        chosen = _open(index, repository)[1]
    elif signature != "curvelet" and (signature or repository):
        engine = open_engine("in-process", repository)
        cards = {name: card for name, card in engine.cards.items() if "features" in card.output_shapes}
        if signature and signature not in cards:
            raise FourviewError(f"{repository} has no {signature} that is live and has features")
        if cards:
            card = cards[signature] if signature else max(cards.values(), key=lambda c: c.features_by_view)
            chosen = ModelFeatures(engine, card)
    print(f"Added {index_manifest(data, index, chosen)} breasts to {index}, by {chosen.name}")


@app.command()
def query(
    index: IndexFile,
    paths: Paths,
    repository: Repository = None,
    json: Json = False,
    pictures: Annotated[Path | None, Option(help="Write a PNG for each study there.")] = None,
    known: Annotated[Literal["normal", "abnormal"] | None, Option(help="Search that class alone.")] = None,
) -> None:
    """Show each breast's similar cases, and the shares that are normal, benign and malignant."""
    from fourview.pixels.loader import Loader
    from fourview.similar.query import find_similar
    from fourview_cli.tables import print_similar

    opened, signature = _open(index, repository)
    with Loader() as loader:
        for study in find_or_fail(paths):
            answer = find_similar(opened, signature, study.uid, study.images, loader, known)
            similar = answer.similar
            if pictures and answer.png:
                pictures.mkdir(parents=True, exist_ok=True)
                path = pictures / f"{hashlib.sha256(answer.png).hexdigest()[:12]}.png"
                path.write_bytes(answer.png)
                similar = similar.model_copy(update={"picture": str(path)})
            if json:
                print(similar.model_dump_json())
            else:
                print_similar(similar)


@app.command()
def evaluate(
    index: IndexFile,
    data: Data,
    repository: Repository = None,
    json: Json = False,
    knows_normal: Annotated[
        bool, Option("--knows-normal", help="Tell each query, as the paper does.")
    ] = False,
) -> None:
    """Judge the malignant share on the test split, for each way to fuse the views."""
    from fourview.similar import evaluation
    from fourview_cli.tables import print_estimates

    report = evaluation.evaluate(*_open(index, repository), data, knows_normal)
    if json:
        print(report.model_dump_json())
    else:
        print(f"{report.signature}: {report.breasts} breasts; majority class {report.majority_rate:.3f}")
        print_estimates(report.methods)


def _open(path: Path, repository: Path | None) -> tuple["Index", "Signature"]:
    from fourview.open_engine import open_engine
    from fourview.similar.index import Index
    from fourview.similar.query import signature_of

    index = Index(path)
    return index, signature_of(index, open_engine("in-process", repository) if repository else None)
