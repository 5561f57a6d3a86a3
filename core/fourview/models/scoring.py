"""Choose a model for each breast, run it, and make the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fourview.dicom.image import Image
from fourview.exams.exam import Exam
from fourview.exams.preparation import Prepared, prepare
from fourview.models.card import MODELS, Card
from fourview.models.engine import Cards, Engine
from fourview.models.heatmaps import HeatMap
from fourview.pixels.loader import Loader
from fourview.result import DEMO_NOTICE, RESEARCH_NOTICE, BreastScore, Result, Selection, Status
from fourview.types import Array, Kind, Side, View


class Scored(NamedTuple):
    result: Result
    heat_maps: list[HeatMap]


@dataclass(frozen=True)
class Job:
    """One call of one model, which scores these sides."""

    card: Card
    sides: tuple[Side, ...]

    @property
    def views(self) -> list[View]:
        return [view for side in self.sides for view in side.views]


def plan(exam: Exam, cards: Cards) -> list[Job]:
    """Four views go to FV-Net, and one whole breast to the dual-view model."""
    whole = () if exam.refusal else tuple(side for side in Side if not exam.missing(side))
    if whole == tuple(Side) and "fvnet" in cards:
        return [Job(cards["fvnet"], whole)]
    return [Job(cards["dualview"], (side,)) for side in whole] if "dualview" in cards else []


def first_card(cards: Cards) -> Card:
    return next(cards[name] for name in MODELS if name in cards)


def is_demo(cards: Cards) -> bool:
    return any(card.demo for card in cards.values())


def accepted_kinds(cards: Cards) -> set[Kind]:
    """Only what every model accepts, since the exam decides which model runs."""
    return set.intersection(*(set(card.accepts) for card in cards.values()))


def prepare_for(study_uid: str, images: Sequence[Image], cards: Cards, loader: Loader) -> Prepared:
    """The exam, preprocessed as the model that will score it was trained."""
    accepts = accepted_kinds(cards)
    prepared = prepare(study_uid, images, first_card(cards).preprocessing, accepts, loader)
    jobs = plan(prepared.exam, cards)
    if jobs and jobs[0].card.preprocessing != first_card(cards).preprocessing:
        return prepare(study_uid, prepared.images, jobs[0].card.preprocessing, accepts, loader)
    return prepared


def score(prepared: Prepared, cards: Cards, engine: Engine, with_paths: bool = True) -> Scored:
    exam = prepared.exam
    breasts = {side: BreastScore(reason=_why_not(exam, side)) for side in Side}
    jobs, heat_maps = plan(exam, cards), []
    for job in jobs:
        logits, heat, _ = engine.infer(job.card, prepared.batch(job.views))
        for index, (side, logit) in enumerate(zip(job.sides, highest_logits(logits), strict=True)):
            breasts[side] = _breast(job.card, logit)
            heat_maps += _heat_maps(prepared, side, heat[:, 2 * index : 2 * index + 2], breasts[side])
    demo = any(job.card.demo for job in jobs) if jobs else is_demo(cards)
    return Scored(make_result(prepared.selection(with_paths), breasts, demo), heat_maps)


def score_study(study_uid: str, images: Sequence[Image], engine: Engine, loader: Loader) -> Result:
    cards = engine.cards
    return score(prepare_for(study_uid, images, cards, loader), cards, engine).result


def sigmoid(logits: Array) -> Array:
    scores: Array = 0.5 + 0.5 * np.tanh(logits / 2)
    return scores


def highest_logits(passes: Array) -> list[float]:
    """A breast gets the highest score of its passes, so that no tissue goes unseen."""
    return [float(logit) for logit in passes.max(axis=0)]


def make_result(selection: Selection, breasts: Mapping[Side, BreastScore], demo: bool) -> Result:
    statuses: tuple[Status, ...] = ("not_scored", "partial", "scored")
    status = statuses[sum(breast.score is not None for breast in breasts.values())]
    notices = (RESEARCH_NOTICE, DEMO_NOTICE) if demo else (RESEARCH_NOTICE,)
    return Result(**dict(selection), status=status, breasts=breasts, demo=demo, notices=notices)


def unscored(selection: Selection, reason: str, demo: bool = False) -> Result:
    return make_result(selection, dict.fromkeys(Side, BreastScore(reason=reason)), demo)


def _breast(card: Card, logit: float) -> BreastScore:
    probability = round(float(sigmoid(np.array(logit))), 6)
    return BreastScore(
        score=probability,
        flagged=None if card.threshold is None else probability >= card.threshold,
        model=card.model,
        model_version=card.version,
        logit=round(logit, 5),
        threshold=card.threshold,
        percentile=card.percentile(probability),
        calibrated=card.calibrated,
        prevalence=card.prevalence if card.calibrated else None,
    )


def _heat_maps(prepared: Prepared, side: Side, heat: Array, breast: BreastScore) -> list[HeatMap]:
    """`heat` is (passes, 2, h, w). A flagged breast's peak is 1; a lower score's is fainter."""
    strength = min((breast.score or 0) / (breast.threshold or 1), 1)
    heat = np.nan_to_num(heat.astype(float), posinf=0)
    heat = (heat * strength / max(heat.max(), 1e-12)).round(3)
    return [
        HeatMap(
            view=view,
            file=image.path.name,
            placement=prepared.views[image.path].placement,
            heat=heat[i, j].tolist(),
        )
        for j, view in enumerate(side.views)
        for i, image in enumerate(prepared.exam.views[view])
    ]


def _why_not(exam: Exam, side: Side) -> str:
    if missing := exam.missing(side):
        return exam.refusal or f"no usable {' or '.join(missing)} image"
    return exam.refusal or "the other breast lacks a view, and the repository has no dual-view model"
