"""Arguments and options that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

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
RequiredRepository = Annotated[Path, Option(envvar="FOURVIEW_REPOSITORY", help="The model repository.")]
Shadow = Annotated[bool, Option("--shadow", help="Run it beside the live models, and deliver nothing of it.")]
Overrides = Annotated[list[str] | None, Option("--set", help="KEY=VALUE, over the recipe.")]
Outcomes = Annotated[Path, Option(help="A CSV or Excel sheet: one row a breast, an exam or a patient.")]
CompleteUntil = Annotated[
    datetime | None, Option(formats=["%Y-%m-%d"], help="Leave out exams whose follow-up ends after this day.")
]
UnlistedNegative = Annotated[
    bool, Option("--unlisted-negative", help="An exam or breast that the sheet does not list has no cancer.")
]
FollowUpMonths = Annotated[
    int, Option(min=1, max=240, help="A cancer counts for the exams of this many months up to its diagnosis.")
]
DateOrder = Annotated[Literal["dmy", "mdy"] | None, Option(help="For dates such as 03/04/2025.")]
