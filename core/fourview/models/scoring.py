"""Choose a model for each breast, run it, and make the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fourview.dicom.image import Image
from fourview.exams.exam import Exam, assemble
from fourview.exams.preparation import Prepared, prepare
from fourview.models.card import Card, Cards, by_preference
from fourview.models.engine import Engine
from fourview.models.heatmaps import HeatMap
from fourview.pixels.loader import Loader
from fourview.result import DEMO_NOTICE, RESEARCH_NOTICE, BreastScore, Result, Selection, Status
from fourview.types import Array, Kind, Side, View


class Scored(NamedTuple):
    result: Result
    heat_maps: list[HeatMap]


@dataclass(frozen=True)
class Job:
    """A job is one call of one model, which scores these sides."""

    card: Card
    sides: tuple[Side, ...]

    @property
    def views(self) -> list[View]:
        return [view for side in self.sides for view in side.views]


def plan(exam: Exam, cards: Cards) -> list[Job]:
    """Give each whole breast to the model that takes most of the exam, among those that accept its images."""
    jobs, waiting = [], [side for side in Side if not exam.refusal and not exam.missing(side)]
    for card in _by_preference(cards):
        for sides in [tuple(Side)] if card.takes == "exam" else [(side,) for side in Side]:
            if set(sides) <= set(waiting) and exam.kinds(sides) <= set(card.accepts):
                jobs.append(Job(card, sides))
                waiting = [side for side in waiting if side not in sides]
    return jobs


def assemble_for(study_uid: str, images: Sequence[Image], cards: Cards) -> Exam:
    """Return the exam as the first model that can score it takes it, or else as the last one does."""
    exam = None
    for card in _by_preference(cards):
        exam = assemble(study_uid, images, card.accepts)
        if plan(exam, {card.model: card}):
            break
    return exam or assemble(study_uid, images)


def first_card(cards: Cards) -> Card:
    return _by_preference(cards)[0]


def is_demo(cards: Cards) -> bool:
    return any(card.demo for card in cards.values())


def accepted_kinds(cards: Cards) -> set[Kind]:
    """Return the kinds that some model accepts, and which are therefore worth decoding."""
    return {kind for card in cards.values() for kind in card.accepts}


def prepare_for(study_uid: str, images: Sequence[Image], cards: Cards, loader: Loader) -> Prepared:
    """Return the exam, assembled and preprocessed as the model that will score it was trained."""
    last = first_card(cards)
    prepared = prepare(study_uid, images, last.preprocessing, last.accepts, loader)
    for card in _by_preference(cards):
        alone = {card.model: card}
        if card.accepts != last.accepts or (
            card.preprocessing != last.preprocessing and plan(prepared.exam, alone)
        ):
            prepared, last = (
                prepare(study_uid, prepared.images, card.preprocessing, card.accepts, loader),
                card,
            )
        if plan(prepared.exam, alone):
            break
    return prepared


def score(prepared: Prepared, cards: Cards, engine: Engine, with_paths: bool = True) -> Scored:
    exam = prepared.exam
    breasts = {side: BreastScore(reason=_why_not(exam, side)) for side in Side}
    jobs, heat_maps = plan(exam, _fed_by(prepared, cards)), []
    for job in jobs:
        logits, heat, _, runtime = engine.infer(job.card, prepared.batch(job.views))
        if heat is None:  # empty maps still say how each image is hung
            heat = np.zeros((len(logits), len(job.views), 0, 0))
        for index, (side, logit) in enumerate(zip(job.sides, highest_logits(logits), strict=True)):
            breasts[side] = _breast(job.card, logit, runtime)
            heat_maps += _heat_maps(prepared, side, heat[:, 2 * index : 2 * index + 2], breasts[side])
    demo = any(job.card.demo for job in jobs) if jobs else is_demo(cards)
    return Scored(make_result(prepared.selection(with_paths), breasts, demo), heat_maps)


def sigmoid(logits: Array) -> Array:
    scores: Array = 0.5 + 0.5 * np.tanh(logits / 2)
    return scores


def highest_logits(passes: Array) -> list[float]:
    """Return each breast's highest logit among its passes, so that no tissue goes unseen."""
    return [float(logit) for logit in passes.max(axis=0)]


def make_result(selection: Selection, breasts: Mapping[Side, BreastScore], demo: bool) -> Result:
    statuses: tuple[Status, ...] = ("not_scored", "partial", "scored")
    status = statuses[sum(breast.score is not None for breast in breasts.values())]
    notices = (RESEARCH_NOTICE, DEMO_NOTICE) if demo else (RESEARCH_NOTICE,)
    return Result(**dict(selection), status=status, breasts=breasts, demo=demo, notices=notices)


def unscored(selection: Selection, reason: str, demo: bool = False) -> Result:
    return make_result(selection, dict.fromkeys(Side, BreastScore(reason=reason)), demo)


def _by_preference(cards: Cards) -> list[Card]:
    return list(by_preference(cards).values())


def _fed_by(prepared: Prepared, cards: Cards) -> Cards:
    """Return the models that take views as they were prepared. No other may be given them."""
    return {model: card for model, card in cards.items() if card.preprocessing == prepared.settings}


def _breast(card: Card, logit: float, runtime: str | None) -> BreastScore:
    probability = round(float(sigmoid(np.array(logit))), 6)
    return BreastScore(
        score=probability,
        flagged=None if card.threshold is None else probability >= card.threshold,
        model=card.model,
        model_version=card.version,
        runtime=runtime,
        logit=round(logit, 5),
        threshold=card.threshold,
        percentile=card.percentile(probability),
        calibrated=card.calibrated,
        prevalence=card.prevalence if card.calibrated else None,
        probability=probability if card.gives_probability else None,
    )


def _heat_maps(prepared: Prepared, side: Side, heat: Array, breast: BreastScore) -> list[HeatMap]:
    """Return a map for each image, from (passes, 2, h, w). A flagged breast's peak is 1, others' fainter."""
    strength = min((breast.score or 0) / (breast.threshold or 1), 1)
    heat = np.nan_to_num(heat.astype(float), posinf=0)
    heat = (heat * strength / max(heat.max(initial=0), 1e-12)).round(3)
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
    return exam.refusal or "the other breast lacks a view, and no live model takes one breast"
