"""Make a new version of a model from its scores and a site's outcomes."""

import hashlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np

from fourview.calibration.fitting import Sample, cross_fit, fit_scaling, fit_threshold
from fourview.calibration.graph import with_scaling
from fourview.calibration.provenance import trace_scores
from fourview.engines.runtimes import OnnxRuntime
from fourview.errors import FourviewError
from fourview.evaluation.flow import Flow, Loss, count_flow
from fourview.evaluation.join import Cases, Joined, join
from fourview.evaluation.metrics import Aim
from fourview.evaluation.outcomes import OutcomeRules, read_outcomes
from fourview.evaluation.scores import read_scores
from fourview.evaluation.validation import describe_labelling, require_usable
from fourview.models.calibration import Calibration, CalibrationData, DataFile, Scaling
from fourview.models.card import Card
from fourview.models.listing import ListedRole
from fourview.models.parity import check_model
from fourview.models.repository import ONNX_FILE, version_folder
from fourview.models.scoring import sigmoid
from fourview.system.progress import printable
from fourview.triton.activation import add_successor, find_version, require_model
from fourview.types import Array, Frozen

FEWEST_PATIENTS = 20  # with cancer, and again without
MOST_CANCERS = 0.05  # as a share of the exams; screening finds cancer in under 0.02


class Calibrated(Frozen):
    """A new version, with what its maker should know. `models calibrate --json` prints it."""

    model: str
    version: str
    role: ListedRole | None
    threshold: float
    calibration: Calibration
    losses: list[Loss]
    warnings: list[str]


@dataclass(frozen=True)
class Request:
    model: str
    scores: Path
    outcomes: Path
    aim: Aim
    share: float
    rules: OutcomeRules
    version: int | None = None
    shadow: bool = False


def calibrate(repository: Path, request: Request) -> Calibrated:
    """Add a version whose threshold meets the aim. It is calibrated if the exams look like screening."""
    require_model(repository, request.model)
    if request.version:
        find_version(repository, request.model, request.version)
    scores = read_scores(request.scores, date_order=request.rules.date_order)
    source, logits = trace_scores(repository, request.model, request.version, scores)
    joined = join(scores, read_outcomes(request.outcomes, request.rules))
    require_usable(joined)
    is_own = ~np.isnan(logits[joined.exams.exams]).all(axis=1)
    exams, foreign = joined.exams.take(is_own), joined.exams.take(~is_own)
    _require_enough(exams, len(foreign), source)
    sample = Sample(exams, logits[exams.exams], joined.labels.breasts[exams.exams])

    fitted = fit_scaling(sample) if exams.is_cancer.mean() <= MOST_CANCERS else None
    scaling = fitted or source.scaling
    threshold = fit_threshold(sample, scaling, request.aim, request.share)
    calibration = Calibration(
        made_on=date.today(),
        from_version=source.version,
        weights_version=source.weights_version,
        weights_hash=source.weights_hash,
        scaling=scaling,
        aim=request.aim,
        share=request.share,
        gives_probability=bool(fitted),
        data=_describe_data(request, joined, exams),
        cross_fitted=cross_fit(sample, scaling, bool(fitted), request.aim, request.share),
    )
    changes = {
        "calibration": calibration,
        "threshold": threshold,
        "score_percentiles": np.nanpercentile(sigmoid(scaling.apply(logits)), range(101)).round(6).tolist(),
        "canary_logits": _rescaled(np.array(source.canary_logits), source, scaling),
        "preprocessed_canary_logits": _rescaled(np.array(source.preprocessed_canary_logits), source, scaling),
    }
    if fitted:
        prevalence = round(float(np.nanmean(sample.expected_labels(fitted))), 6)
        changes |= {"calibrated": True, "prevalence": prevalence}
    flow = count_flow(joined)
    card, role = _publish(repository, source, Card.model_validate(dict(source) | changes), request.shadow)
    return Calibrated(
        model=card.model,
        version=card.version,
        role=role,
        threshold=threshold,
        calibration=calibration,
        losses=_losses(flow, foreign),
        warnings=list(_warnings(calibration, flow)),
    )


def _require_enough(exams: Cases, foreign: int, source: Card) -> None:
    for chosen, kind in ((exams.is_cancer, "with cancer"), (~exams.is_cancer, "without cancer")):
        if (count := len(np.unique(exams.patients[chosen]))) < FEWEST_PATIENTS:
            raise FourviewError(
                f"too few patients {kind} to calibrate: {count}, and {FEWEST_PATIENTS} are needed. "
                f"{len(exams):,} exams have an outcome and a score from {source.model}"
                + (f"; another model or other weights scored {foreign:,} more" if foreign else "")
            )


def _rescaled(logits: Array, source: Card, scaling: Scaling) -> object:
    return scaling.apply(source.scaling.undo(logits)).tolist()


def _publish(repository: Path, source: Card, card: Card, shadow: bool) -> tuple[Card, ListedRole | None]:
    """Add the source's graphs, with the card's scaling, once they have passed the card's canary."""
    with tempfile.TemporaryDirectory(prefix=".calibrate-", dir=repository) as scratch:
        staged = Path(scratch) / "version"
        staged.mkdir()
        for path in version_folder(repository, source).glob("*.onnx"):
            graph = path.read_bytes()
            if card.scaling != source.scaling:
                graph = with_scaling(graph, card.scaling)
            (staged / path.name).write_bytes(graph)
        runtime = OnnxRuntime(staged / ONNX_FILE)
        check_model(card, lambda views: runtime.run(views)["logit"])
        return add_successor(repository, staged, card, int(source.version), shadow)


def _describe_data(request: Request, joined: Joined, exams: Cases) -> CalibrationData:
    dates = joined.scores.dates[exams.exams]
    months = np.unique(dates[~np.isnat(dates)].astype("datetime64[M]")).astype(str).tolist()
    return CalibrationData(
        scores=_describe_file(request.scores),
        outcomes=_describe_file(request.outcomes),
        labelling=describe_labelling(joined),
        first_month=min(months, default=None),
        last_month=max(months, default=None),
        patients=len(np.unique(exams.patients)),
        exams=len(exams),
        cancers=exams.is_cancer.sum(),
    )


def _describe_file(path: Path) -> DataFile:
    with path.open("rb") as file:
        return DataFile(name=printable(path.name), sha256=hashlib.file_digest(file, "sha256").hexdigest())


def _losses(flow: Flow, foreign: Cases) -> list[Loss]:
    if not foreign:
        return list(flow.losses)
    reason = "another model, or other weights, scored it"
    loss = Loss(stage="left_out", reason=reason, exams=len(foreign), cancers=foreign.is_cancer.sum())
    return [loss, *flow.losses]


def _warnings(calibration: Calibration, flow: Flow) -> Iterator[str]:
    share = calibration.data.cancers / calibration.data.exams
    if share > MOST_CANCERS:
        yield (
            f"{share:.1%} of these exams have cancer, so they are not consecutive screens. The version "
            "reports no probability of cancer, and its recall rate in screening will differ."
        )
    elif not calibration.gives_probability:
        yield "The scores do not rise with cancer, so the version reports no probability of cancer."
    yield from flow.unused_cancer_warnings()
