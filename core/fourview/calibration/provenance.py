"""Find the version that some scores can calibrate, and the logits that its weights gave."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from fourview.data.ids import loose_id
from fourview.errors import FourviewError
from fourview.evaluation.scores import Scores, read_score
from fourview.models.card import Card
from fourview.models.repository import active_version, live_models, open_version, versions
from fourview.models.roles import Roles
from fourview.types import Array

_ROUNDING = 5e-7  # of a score, which has six decimals


@dataclass(frozen=True)
class _Columns:
    """A file has a set of live columns, and the gateway's has a shadow's too. Each array is (exams, 2)."""

    file: str
    scores: Array
    thresholds: Array
    versions: Array  # "" for a breast that this model did not score

    @classmethod
    def live(cls, scores: Scores, model: str) -> Self:
        sheet, sides = scores.sheet, ("left_", "right_")
        thresholds = np.array([sheet.parse(f"{side}threshold", read_score, np.nan) for side in sides]).T
        numbers = np.column_stack([_versions_of(scores, model, side) for side in sides])
        return cls(sheet.name, scores.breasts, thresholds, np.where(np.isnan(scores.breasts), "", numbers))

    @classmethod
    def shadow(cls, scores: Scores, model: str) -> Self:
        columns = ("shadow_left_score", "shadow_right_score")
        given = np.array([scores.sheet.parse(column, read_score, np.nan) for column in columns]).T
        numbers = np.where(np.isnan(given), "", _versions_of(scores, model, "shadow_")[:, None])
        return cls(scores.sheet.name, given, np.full(given.shape, np.nan), numbers)

    def unscaled_logits(self, cards: list[Card]) -> Array:
        """Return the logits of the weights themselves where these versions alone scored an exam, or NaN."""
        logits = np.full(self.scores.shape, np.nan)
        for card in cards:
            breasts = self.versions == card.version
            given, stated = self.scores[breasts], self.thresholds[breasts & ~np.isnan(self.thresholds)]
            expected = np.nan if card.threshold is None else card.threshold
            if ((given < 0) | (given > 1)).any() or not np.allclose(stated, expected, atol=2 * _ROUNDING):
                raise FourviewError(
                    f"{self.file} has scores or thresholds that this repository's {card.model} version "
                    f"{card.version} cannot have given; score the exams again with it"
                )
            given = given.clip(_ROUNDING / 2, 1 - _ROUNDING / 2)
            logits[breasts] = card.scaling.undo(np.log(given / (1 - given)))
        logits[(np.isnan(logits) != np.isnan(self.scores)).any(axis=1)] = np.nan
        return logits


def trace_scores(repository: Path, model: str, number: int | None, scores: Scores) -> tuple[Card, Array]:
    """Return the version to start from, and each breast's logit from its weights, or NaN."""
    live, shadow = _Columns.live(scores, model), _Columns.shadow(scores, model)
    if not (named := set(np.union1d(live.versions, shadow.versions).tolist()) - {""}):
        others = f"its scores are from {', '.join(scores.models)}" if scores.models else "it names no model"
        raise FourviewError(f"{live.file} has no score from {model}: {others}")
    scorers = [open_version(folder) for folder in versions(repository, model) if folder.name in named]
    if not scorers:
        raise FourviewError(
            f"{live.file} was scored by {model} version {', '.join(sorted(named))}, "
            f"which {repository} does not have"
        )
    source = _choose_version(repository, model, number, scorers)
    related = [card for card in scorers if card.weights_version == source.weights_version]
    logits = live.unscaled_logits(related)
    return source, np.where(np.isnan(logits).all(axis=1)[:, None], shadow.unscaled_logits(related), logits)


def _choose_version(repository: Path, model: str, number: int | None, scorers: list[Card]) -> Card:
    """Return that version's card, or else that of the live or shadow version with the scorers' weights."""
    if number:
        numbers = [number]
    else:
        live = int(active_version(repository, model).name) if model in live_models(repository) else None
        numbers = [each for each in (live, Roles.load(repository).shadows.get(model)) if each]
    candidates = [open_version(repository / model / str(each)) for each in numbers] or scorers
    weights = {card.weights_version for card in scorers}
    related = [card for card in candidates if card.weights_version in weights]
    if not related:
        raise FourviewError(
            f"the scores are from {model} version {_numbers(scorers)}, whose weights are not those of "
            f"version {_numbers(candidates)}; score the exams again, or name their version with --version"
        )
    if len({card.weights_version for card in related}) > 1:
        raise FourviewError(f"the scores are from versions {_numbers(related)}; choose one with --version")
    return next((card for card in related if card in scorers), related[0])


def _versions_of(scores: Scores, model: str, prefix: str) -> Array:
    """Return the model's version in each row of the columns with that prefix, or "" for another model."""
    numbers = scores.sheet.parse(f"{prefix}model_version", loose_id, "")  # a spreadsheet may save 1 as 1.0
    return np.where(np.array(scores.sheet.column(f"{prefix}model")) == model, numbers, "")


def _numbers(cards: list[Card]) -> str:
    return " and ".join(card.version for card in cards)
