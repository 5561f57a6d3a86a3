"""Define `fourview demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def demo(
    folder: Annotated[Path, Option("--dir", help="Where phantoms, runs and models go.")] = Path(
        "fourview-demo"
    ),
    view_size: Annotated[int | None, Option(help="A view's side, in pixels.", show_default="128")] = None,
    epochs: Annotated[int | None, Option(min=1, show_default="2")] = None,
    keep: Annotated[
        bool, Option("--keep", help="Keep serving, with a handful of studies, until Ctrl-C.")
    ] = False,
) -> None:
    """Train both models on phantoms, serve them, send a study over DICOM and show the report."""
    from fourview_cli.demo_steps import build_models, serve_and_send

    overrides = [f"{name}={value}" for name, value in (("view_size", view_size), ("epochs", epochs)) if value]
    serve_and_send(folder, build_models(folder, overrides), keep)
