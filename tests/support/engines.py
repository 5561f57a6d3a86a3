import numpy as np

from fourview.errors import EngineError
from fourview.models.engine import Engine
from fourview.models.scoring import prepare_for, score


class Faulty(Engine):
    """The real engine, which can be down, and which answers NaN for a breast that it would flag."""

    def __init__(self, engine):
        self.cards, self.engine, self.down, self.poisoned = engine.cards, engine, False, False

    def check(self):
        if self.down:
            raise EngineError("down")

    def _run(self, card, views):
        self.check()
        answer = self.engine.infer(card, views)
        return answer._replace(logit=np.where(self.poisoned & (answer.logit > 0), np.nan, answer.logit))


def score_study(study_uid, images, engine, loader, cards=None):
    """The result of the live models, or of these."""
    cards = cards or engine.cards
    return score(prepare_for(study_uid, images, cards, loader), cards, engine).result
