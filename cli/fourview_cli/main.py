"""The entry point."""

import os
import sys
import warnings
from typing import Annotated

import typer

from fourview import __version__
from fourview.errors import FourviewError
from fourview_cli import data, demo, models, repository, service, similar, studies, training, validate

_EXTRAS = {"curvelets": "similar", "polars": "parquet", "ray": "ray", "sklearn": "all"} | dict.fromkeys(
    ("lightning", "matplotlib", "onnxscript", "safetensors", "scipy", "timm", "torch"), "train"
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    demo.demo,
    studies.inspect,
    studies.score,
    validate.validate,
    service.serve,
    service.doctor,
    service.backfill,
    training.pretrain,
    training.train,
    training.evaluate,
    training.export,
    repository.rollback,
    repository.targets,
    repository.triton,
):
    app.command()(command)
app.add_typer(data.app, name="data")
app.add_typer(models.app, name="models")
app.add_typer(similar.app, name="similar")


@app.callback(invoke_without_command=True)
def _fourview(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """A score for each breast from a mammography study. Research software, not a medical device."""
    if version:
        print(f"fourview {__version__}")
        raise typer.Exit


def main() -> None:
    """Run the command, and show a fault that the user can mend without a traceback."""
    # The DICOM libraries' warnings quote header values, which may be patient data.
    warnings.filterwarnings("ignore", module="pydicom|highdicom|pynetdicom")
    # PyTorch's threads spin while they wait; beside any other load that makes training ten times slower.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        app()
    except FourviewError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        sys.exit(f"error: this command needs {error.name}: install fourview's `{_EXTRAS[error.name]}` extra")
