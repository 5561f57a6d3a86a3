"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Paths = Annotated[
    list[Path], Argument(help="DICOM files, folders, zips, a DICOMDIR, or manifests.", show_default=False)
]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Data = Annotated[Path, Option("--data", help="The manifest.")]
Cache = Annotated[
    Path | None, Option(help="Where preprocessed views are kept.", show_default="~/.cache/fourview/views")
]
Config = Annotated[Path | None, Option(envvar="FOURVIEW_CONFIG", help="A TOML file of settings.")]
Repository = Annotated[Path | None, Option(envvar="FOURVIEW_REPOSITORY", help="The model repository.")]
Overrides = Annotated[list[str] | None, Option("--set", help="KEY=VALUE, over the recipe.")]
