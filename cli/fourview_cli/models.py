"""Define `fourview models`, which shows a repository's models and gives them their roles."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from fourview_cli.calibrate import calibrate
from fourview_cli.options import Json, RequiredRepository, Shadow

if TYPE_CHECKING:
    from fourview.models.listing import ListedVersion

app = Typer(no_args_is_help=True, help="List, add, calibrate and promote models.")
app.command()(calibrate)

Name = Annotated[str, Argument(help="The model's name.", show_default=False)]


@app.command("list")
def list_(repository: RequiredRepository, json: Json = False) -> None:
    """Show each version with its role and operating point, and why any has failed."""
    from fourview.models.listing import list_versions

    listed = list_versions(repository)
    if json:
        print(*(version.model_dump_json() for version in listed), sep="\n")
    else:
        _print_versions(listed)


@app.command()
def add(
    card: Annotated[Path, Argument(metavar="CARD.toml", help="Describes the model.", show_default=False)],
    repository: RequiredRepository,
    shadow: Shadow = False,
    check: Annotated[
        Path | None, Option(metavar="SHEET", help="Images, with the scores that the authors' code gave them.")
    ] = None,
) -> None:
    """Add an ONNX model that was trained elsewhere."""
    from fourview.models.lineup import read_lineup
    from fourview_export.outside.adding import add_outside_model

    added = add_outside_model(card, repository, shadow, check)
    name = added.model
    print(f"Added {name} version {added.version} to {repository} ({', '.join(added.precisions)})")
    if not check:
        print("Nothing has shown that its preprocessing is the authors': see --check")
    if added.threshold is None:
        print("It has no threshold, so it flags no breast")
    live = list(read_lineup(repository).live)
    if shadow:
        print(f"It runs in shadow; `fourview models promote {name}` makes it live")
    elif name in live[1:]:
        ahead = ", ".join(live[: live.index(name)])
        print(f"It gets only what {ahead} cannot score; see `fourview models promote {name} --take-over`")


@app.command()
def promote(
    name: Name,
    repository: RequiredRepository,
    version: Annotated[int | None, Option(min=1, help="The version.", show_default="the shadow")] = None,
    take_over: Annotated[
        bool | None,
        Option(
            "--take-over/--beside",
            help="Whether the live models that take as much of an exam, or more, go on standby.",
            show_default="they do, unless NAME is live already",
        ),
    ] = None,
) -> None:
    """Make a version live. A running service follows."""
    from fourview.models.lineup import read_lineup
    from fourview.triton import activation

    before = read_lineup(repository).live.get(name)
    card, replaced = activation.promote(repository, name, version, take_over)
    print(f"{name} version {card.version} is live")
    if replaced:
        print(f"On standby, to serve only if {name} fails: {', '.join(replaced)}")
        print(f"To go back: fourview rollback {name}")
    elif not before:
        print(f"To go back: fourview models retire {name}")
    elif before != card:
        print(f"To go back: fourview rollback {name} --to {before.version}")


@app.command()
def retire(
    name: Name,
    repository: RequiredRepository,
    shadow: Annotated[bool, Option("--shadow", help="End its shadow instead.")] = False,
) -> None:
    """Take a model out of service. Its versions stay, and any model that it took over from returns."""
    from fourview.triton import activation

    activation.retire(repository, name, shadow)
    print(f"{name} {'has no shadow any more' if shadow else 'is no longer live'}")


def _print_versions(listed: list["ListedVersion"]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table("Model", "Version", "Role", "Takes", "Threshold", "Notes", box=None, pad_edge=False)
    for each in listed:
        notes = {"demo": each.demo, "calibrated": each.calibrated, "failed": each.failure}
        table.add_row(
            each.model,
            each.version,
            each.role,
            each.takes,
            None if each.threshold is None else f"{each.threshold:g}",
            ", ".join(note for note, holds in notes.items() if holds),
        )
    Console(markup=False, emoji=False).print(table)
    for each in listed:
        if each.failure:
            print(f"{each.model} {each.version}: {each.failure}")
