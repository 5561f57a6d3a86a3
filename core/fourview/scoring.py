"""Choose a model for each breast, run it, and make the result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fourview.card import MODELS, Card, ModelName
from fourview.engines import Engine
from fourview.exam import Exam
from fourview.image import SIDES, VIEWS_OF, Image, Kind, Side
from fourview.loader import Loader
from fourview.pixels.pyramid import Pixels
from fourview.preparation import Prepared, prepare
from fourview.result import DEMO_NOTICE, RESEARCH_NOTICE, BreastScore, Result, Selection, Status

Cards = Mapping[ModelName, Card]


@dataclass(frozen=True)
class Job:
    """One call of one model, which scores these sides."""

    card: Card
    sides: tuple[Side, ...]

    @property
    def views(self) -> list[str]:
        return [view for side in self.sides for view in VIEWS_OF[side]]


def plan(exam: Exam, cards: Cards) -> list[Job]:
    """Four views go to FV-Net, and one whole breast to the dual-view model."""
    whole = () if exam.refusal else tuple(side for side in SIDES if not exam.missing(side))
    if whole == SIDES and "fvnet" in cards:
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
        kept = [*prepared.exam.images, *prepared.exam.skipped]
        return prepare(study_uid, kept, jobs[0].card.preprocessing, accepts, loader)
    return prepared


def score(prepared: Prepared, cards: Cards, engine: Engine, with_paths: bool = True) -> Result:
    exam = prepared.exam
    breasts = {side: BreastScore(reason=_why_not(exam, side)) for side in SIDES}
    jobs = plan(exam, cards)
    for job in jobs:
        logits = highest_logits(engine.infer(job.card, prepared.batch(job.views)))
        breasts |= {side: _breast(job.card, logit) for side, logit in zip(job.sides, logits, strict=True)}
    demo = any(job.card.demo for job in jobs) if jobs else is_demo(cards)
    return make_result(prepared.selection(with_paths), breasts, demo)


def score_study(study_uid: str, images: Sequence[Image], engine: Engine, loader: Loader) -> Result:
    cards = engine.cards
    return score(prepare_for(study_uid, images, cards, loader), cards, engine)


def highest_logits(passes: Pixels) -> list[float]:
    """A breast gets the highest score of its passes, so that no tissue goes unseen."""
    return [float(logit) for logit in passes.max(axis=0)]


def make_result(selection: Selection, breasts: Mapping[Side, BreastScore], demo: bool) -> Result:
    statuses: tuple[Status, ...] = ("not_scored", "partial", "scored")
    status = statuses[sum(breast.score is not None for breast in breasts.values())]
    notices = (RESEARCH_NOTICE, DEMO_NOTICE) if demo else (RESEARCH_NOTICE,)
    return Result(**dict(selection), status=status, breasts=breasts, demo=demo, notices=notices)


def _breast(card: Card, logit: float) -> BreastScore:
    probability = round(0.5 + 0.5 * math.tanh(logit / 2), 6)
    return BreastScore(
        score=probability,
        flagged=None if card.threshold is None else probability >= card.threshold,
        model=card.model,
        model_version=card.version,
        logit=round(logit, 5),
        threshold=card.threshold,
        percentile=card.percentile(probability),
        calibrated=card.calibrated,
    )


def _why_not(exam: Exam, side: Side) -> str:
    if missing := exam.missing(side):
        return exam.refusal or f"no usable {' or '.join(missing)} image"
    return exam.refusal or "the other breast lacks a view, and the repository has no dual-view model"
