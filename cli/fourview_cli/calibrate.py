"""Define `fourview models calibrate`, which sets the operating point on a site's own outcomes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fourview.errors import FourviewError
from fourview_cli.options import (
    CompleteUntil,
    DateOrder,
    FollowUpMonths,
    Json,
    Outcomes,
    RequiredRepository,
    Shadow,
    UnlistedNegative,
)

if TYPE_CHECKING:
    from fourview.calibration.calibrate import Calibrated
    from fourview.evaluation.metrics import Aim

_ROLES = {"live": "is live", "shadow": "is a shadow", "standby": "is on standby", None: "has no role"}


def calibrate(
    name: Annotated[str, Argument(help="The model's name.", show_default=False)],
    scores: Annotated[Path, Option(help="Its scores, from `fourview score -o` or the gateway's CSV.")],
    outcomes: Outcomes,
    repository: RequiredRepository,
    recall_rate: Annotated[
        float | None, Option(min=0.001, max=0.999, help="Flag at most this share of the exams.")
    ] = None,
    sensitivity: Annotated[
        float | None, Option(min=0.001, max=1, help="Flag at least this share of the exams with cancer.")
    ] = None,
    specificity: Annotated[
        float | None, Option(min=0.001, max=1, help="Leave at least this share of the others unflagged.")
    ] = None,
    version: Annotated[
        int | None, Option(min=1, help="The version to start from.", show_default="the one that scored")
    ] = None,
    shadow: Shadow = False,
    unlisted_negative: UnlistedNegative = False,
    follow_up_months: FollowUpMonths = 12,
    complete_until: CompleteUntil = None,
    date_order: DateOrder = None,
    json: Json = False,
) -> None:
    """Add a version with a threshold and a calibration from your outcomes, in the old one's role."""
    from fourview.calibration import calibrate as calibration
    from fourview.evaluation.outcomes import OutcomeRules

    aims: dict[Aim, float | None] = {
        "recall_rate": recall_rate,
        "sensitivity": sensitivity,
        "specificity": specificity,
    }
    given = [(aim, share) for aim, share in aims.items() if share is not None]
    if len(given) != 1:
        raise FourviewError("give one of --recall-rate, --sensitivity and --specificity")
    until = complete_until.date() if complete_until else None
    rules = OutcomeRules(unlisted_negative, follow_up_months, until, date_order)
    request = calibration.Request(name, scores, outcomes, *given[0], rules, version, shadow)
    calibrated = calibration.calibrate(repository, request)
    if json:
        print(calibrated.model_dump_json())
    else:
        _print_calibrated(calibrated)


def _print_calibrated(new: "Calibrated") -> None:
    from fourview.evaluation.figures import Targets
    from fourview.evaluation.report import metric_titles, show
    from fourview.system.progress import printable
    from fourview_cli.tables import print_table

    calibration, data = new.calibration, new.calibration.data
    lines = [f"{data.scores.name}: {data.exams:,} exams used, {data.cancers:,} with cancer"]
    lines += [
        f"  {loss.exams:,} {loss.stage.replace('_', ' ')} ({loss.cancers:,} with cancer): {loss.reason}"
        for loss in new.losses[:10]
    ]
    lines.append(f"  {data.labelling}")
    lines += [f"  Warning: {warning}" for warning in new.warnings]
    print(*map(printable, lines), sep="\n")
    titles = metric_titles(Targets())
    rows = [(titles[name], " ".join(show(name, value))) for name, value in calibration.cross_fitted.items()]
    print_table(("", "Per exam, cross-fitted"), rows)
    print(
        f"{new.model} version {new.version}, from version {calibration.from_version}, {_ROLES[new.role]}, "
        f"with the threshold {new.threshold:g}"
    )
    if calibration.gives_probability:
        print("Its score is a breast's probability of cancer in this population")
    if new.role == "live":
        print(f"To go back: fourview rollback {new.model}")
    elif new.role != "standby":
        print(f"To make it live: fourview models promote {new.model} --version {new.version}")
