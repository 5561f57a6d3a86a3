"""Define `fourview pretrain`, `train`, `evaluate` and `export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from fourview.errors import FourviewError
from fourview_cli.options import Cache, Data, Json, Overrides, Shadow

Runs = Annotated[list[Path], Argument(help="Folders made by `fourview train`.", show_default=False)]


def pretrain(
    data: Data,
    out: Annotated[Path, Option(help="The folder to write.")],
    recipe: Annotated[str, Option(help="default (the paper's), jigsaw-small, or a TOML file.")] = "default",
    set_: Overrides = None,
    compare: Annotated[
        bool, Option("--compare", help="Instead, cross-validate the paper's four pipelines.")
    ] = False,
) -> None:
    """Pre-train a backbone on jigsaw puzzles, with or without labels."""
    from fourview_cli.tables import print_comparison
    from fourview_training.jigsaw import compare as comparison
    from fourview_training.jigsaw import pretrain as pretraining
    from fourview_training.jigsaw.puzzle import ORDERS
    from fourview_training.recipes.jigsaw import JigsawSettings
    from fourview_training.recipes.recipe import load_settings

    settings = load_settings(JigsawSettings, recipe, set_ or ())
    if compare:
        print_comparison(comparison.compare(data, out, settings))
    else:
        accuracy = pretraining.pretrain(data, out, settings)
        print(f"Puzzle accuracy on unseen patients: {accuracy}; chance is {1 / ORDERS:.3f}")
    print(f"Wrote {out}")


def train(
    model: Annotated[Literal["fvnet", "dualview"], Argument()],
    data: Data,
    out: Annotated[Path, Option(help="The run's folder. An unfinished run there resumes.")],
    recipe: Annotated[
        str | None,
        Option(
            help="default, paper, demo, or a TOML file.", show_default="default, or that of a trained --init"
        ),
    ] = None,
    set_: Overrides = None,
    folds: Annotated[int | None, Option(min=2, help="Cross-validate: train one run for each fold.")] = None,
    fold: Annotated[int | None, Option(min=1, help="Train only this fold, counted from 1.")] = None,
    init: Annotated[
        Path | None, Option(help="Fine-tune a trained run, or start from a `pretrain` run.")
    ] = None,
    devices: Annotated[int, Option(min=1, help="GPUs, or CPU processes.")] = 1,
    cache: Cache = None,
) -> None:
    """Train and calibrate a model on a manifest."""
    from fourview_training.fitting import train as training
    from fourview_training.recipes.recipe import change_recipe, load_recipe
    from fourview_training.runs import RunRecord, is_finished

    if recipe is None and init and is_finished(init):
        settings = change_recipe(RunRecord.load(init).recipe, set_ or ())
    else:
        settings = load_recipe(model, recipe or "default", set_ or ())
    if fold and fold > (folds or 0):
        raise FourviewError("--fold must be one of --folds")
    if folds:
        training.train_folds(model, data, out, settings, folds, fold, devices, cache, init)
    else:
        training.train(model, data, out, settings, devices, cache, init)


def evaluate(
    runs: Runs,
    data: Data,
    out: Annotated[Path | None, Option(help="Where the report goes.", show_default="RUN/evaluation")] = None,
    json: Json = False,
    cache: Cache = None,
    split: Annotated[
        Literal["test", "all"] | None,
        Option(help="The rows to judge.", show_default="test, or all if the runs trained on none of them"),
    ] = None,
) -> None:
    """Judge runs on held-out exams, and compare each with the first."""
    from fourview_cli.tables import print_evaluations
    from fourview_training.evaluation.evaluate import evaluate_runs
    from fourview_training.evaluation.report import write_report

    evaluations = evaluate_runs(runs, data, cache, split)
    report = write_report(evaluations, out or runs[0] / "evaluation")
    if json:
        print(*(evaluation.summary.model_dump_json() for evaluation in evaluations), sep="\n")
    else:
        print_evaluations([evaluation.summary for evaluation in evaluations])
        print(f"Report: {report}")


def export(
    runs: Runs,
    repository: Annotated[Path, Option(help="The Triton model repository.")],
    shadow: Shadow = False,
) -> None:
    """Add runs to a Triton model repository, behind the parity gate."""
    from fourview_export.publish import publish
    from fourview_training.runs import Run

    for run in [Run.load(folder) for folder in runs]:
        card = publish(run, repository, shadow)
        print(f"Published {card.model} version {card.version} in {repository} ({', '.join(card.precisions)})")
        if shadow:
            print(f"It runs in shadow; `fourview models promote {card.model}` makes it live")
