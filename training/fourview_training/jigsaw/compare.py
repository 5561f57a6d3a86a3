"""Compare the paper's four pipelines, by repeated cross-validation by patient."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import torch
from lightning import seed_everything
from scipy.stats import ttest_ind

from fourview.data import splits
from fourview.data.manifest import read_manifest
from fourview.errors import FourviewError
from fourview.evaluation.metrics import Estimate, RankedScores, estimate, patient_weights
from fourview.models.heatmaps import overlay, upsample
from fourview.models.scoring import sigmoid
from fourview.system.progress import progress
from fourview.types import Array, Frozen
from fourview_training.fitting.calibration import operating_point
from fourview_training.jigsaw.networks import PatchClassifier
from fourview_training.jigsaw.patches import Patches, load_patches
from fourview_training.jigsaw.pretrain import fit_puzzles, mean_by_patient, split_by_patient
from fourview_training.recipes.jigsaw import JigsawSettings

# Whether each starts from ImageNet, and whether it solves puzzles. The first is the reference.
PIPELINES = {
    "imagenet": (True, False),
    "imagenet+jigsaw": (True, True),
    "jigsaw": (False, True),
    "scratch": (False, False),
}
_METRICS = ("auc", "sensitivity", "specificity")
_EXAMPLES = 8


class PipelineFigures(Frozen):
    """The figures are means over the repeats, with 95% intervals from resampling the patients."""

    pipeline: str
    puzzle_accuracy: Estimate | None
    groups: Mapping[str, Mapping[str, Estimate]]  # `all`, and each finding and density
    auc_difference: Estimate  # from the reference
    p_value: (
        float | None
    )  # Welch's t-test on the repeats' AUCs, which leaves out the variation between patients


@dataclass
class _HeldOutResults:
    """This collects one pipeline's results on held-out patients, in the order of the folds."""

    solved: list[float] = field(default_factory=list)
    logits: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))  # by repeat
    heat: list[Array] = field(default_factory=list)  # of the first repeat

    def scores(self) -> Array:
        """Return the scores, as (repeats, patches)."""
        return sigmoid(np.array(list(self.logits.values())))


def compare(manifest: Path, folder: Path, settings: JigsawSettings) -> list[PipelineFigures]:
    """Write and return each pipeline's figures. No stage of a fold's training sees its held-out patients."""
    images = load_patches(read_manifest(manifest), settings)
    if {image.entry.label for image in images if image.classifiable} != {0, 1}:
        raise FourviewError(
            "the comparison needs cancers with a lesion or mask column, and breasts without cancer"
        )
    folder.mkdir(parents=True, exist_ok=True)
    results, held_out = {name: _HeldOutResults() for name in PIPELINES}, list[Patches]()
    for number, unseen in enumerate(
        splits.make_folds([i.entry for i in images], settings.folds, settings.seed), 1
    ):
        training, validation = split_by_patient(images, unseen)
        held_out += validation
        for name, (imagenet, jigsaw) in progress(PIPELINES.items(), f"Fold {number} of {settings.folds}"):
            _run_pipeline(
                training,
                validation,
                settings.model_copy(update={"pretrained": imagenet}),
                jigsaw,
                results[name],
            )

    classified = [image for image in held_out if image.classifiable]
    reference = _resampled_aucs(results["imagenet"].scores(), classified)
    outcomes = [
        _pipeline_figures(name, found, held_out, classified, reference) for name, found in results.items()
    ]
    (folder / "comparison.jsonl").write_text(
        "".join(outcome.model_dump_json() + "\n" for outcome in outcomes)
    )
    (folder / "grad-cam.png").write_bytes(_grad_cam_sheet(results, classified))
    return outcomes


def _run_pipeline(
    training: list[Patches],
    validation: list[Patches],
    settings: JigsawSettings,
    jigsaw: bool,
    results: _HeldOutResults,
) -> None:
    """Train one pipeline on one fold, and add what it says of the held-out patches to `results`."""
    puzzles = fit_puzzles(training, settings) if jigsaw else None
    if puzzles:
        results.solved += [puzzles.accuracy(torch.from_numpy(image.pixels[:1])) for image in validation]
    training, validation = (
        [image for image in part if image.classifiable] for part in (training, validation)
    )
    patches = torch.from_numpy(np.array([image.pixels[0] for image in training]))
    labels = torch.tensor([image.entry.label for image in training], dtype=torch.float32)
    for repeat in range(settings.repeats):
        seed_everything(settings.seed + repeat, verbose=False)
        classifier = PatchClassifier(settings)
        if puzzles:
            classifier.backbone.load_state_dict(puzzles.backbone.state_dict())
        classifier.fit([patches, labels], settings.classifier_epochs, settings.classifier_batch_size)
        with torch.no_grad():
            maps = [classifier(torch.from_numpy(image.pixels[:1]))[0] for image in validation]
            results.logits[repeat] += [float(found.mean()) for found in maps]
            results.heat += [(found - classifier.head.bias).relu().numpy() for found in maps if not repeat]


def _pipeline_figures(
    name: str, results: _HeldOutResults, held_out: list[Patches], images: list[Patches], reference: Array
) -> PipelineFigures:
    """Return the figures. As in the paper, Youden's point is taken on the held-out scores, which flatters."""
    scores, labels = results.scores(), np.array([image.entry.label for image in images])
    flags = np.array([row >= operating_point(row, labels) for row in scores])
    members = {"all": np.ones(len(images), bool)}
    for column in ("finding", "density"):
        values = np.array([image.entry.extra.get(column, "") for image in images])
        members |= {f"{column}={value}": values == value for value in sorted(set(values) - {""})}
    groups = {}
    for group, chosen in members.items():
        draws = _resampled_metrics(
            scores[:, chosen], flags[:, chosen], [images[i] for i in np.flatnonzero(chosen)]
        )
        groups[group] = {
            metric: estimate(draws[..., i].mean(axis=1).tolist()) for i, metric in enumerate(_METRICS)
        }
    aucs = _resampled_aucs(scores, images)
    p_value = float(ttest_ind(aucs[0], reference[0], equal_var=False).pvalue)
    return PipelineFigures(
        pipeline=name,
        puzzle_accuracy=mean_by_patient(held_out, results.solved) if results.solved else None,
        groups=groups,
        auc_difference=estimate((aucs - reference).mean(axis=1).tolist()),
        p_value=p_value if name != "imagenet" and np.isfinite(p_value) else None,
    )


def _resampled_metrics(scores: Array, flags: Array, images: Sequence[Patches]) -> Array:
    """Return the metrics of the data and of each resample, as (resamples, repeats, metrics)."""
    labels = np.array([image.entry.label for image in images])
    repeats = [RankedScores(row, labels, flagged) for row, flagged in zip(scores, flags, strict=True)]
    measured = (
        [r.measure(weights) for r in repeats]
        for weights in patient_weights([i.entry.patient for i in images])
    )
    return np.array([[[values[name] for name in _METRICS] for values in draw] for draw in measured])


def _resampled_aucs(scores: Array, images: Sequence[Patches]) -> Array:
    return _resampled_metrics(scores, scores > 0.5, images)[..., 0]


def _grad_cam_sheet(results: Mapping[str, _HeldOutResults], images: Sequence[Patches]) -> bytes:
    """Return a PNG with a column for each of some cancers: the patch, and below it each pipeline's heat."""
    columns = []
    for index in [i for i, image in enumerate(images) if image.entry.label][:_EXAMPLES]:
        patch = cv2.resize(images[index].pixels[0], (192, 192))
        cells = [np.dstack([patch] * 3)]
        for name, found in results.items():
            heat = found.heat[index]
            cells.append(overlay(patch, upsample(heat / max(heat.max(), 1e-12), patch.shape)))
            cv2.putText(cells[-1], name, (4, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 255, 255))
        columns.append(np.vstack(cells))
    return cv2.imencode(".png", np.hstack(columns)[..., ::-1])[1].tobytes()
