"""Find the version that some scores can calibrate, and the logits that its weights gave."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from fourview.errors import FourviewError
from fourview.evaluation.scores import Scores, read_score
from fourview.models.card import Card
from fourview.models.repository import active_version, live_models, open_version, versions
from fourview.models.roles import Roles
from fourview.types import Array, Side

_ROUNDING = 5e-7  # of a score, which has six decimals


def scoring_versions(repository: Path, model: str, scores: Scores) -> dict[str, Array]:
    """Return each version of the model that the scores name, with a mask of the breasts that it scored."""
    found: dict[str, Array] = defaultdict(lambda: np.zeros(scores.breasts.shape, bool))
    for index, side in enumerate(Side):
        names, numbers = (
            np.array(scores.sheet.column(f"{side.word}_{field}")) for field in ("model", "model_version")
        )
        is_own = (names == model) & ~np.isnan(scores.breasts[:, index])
        for number in np.unique(numbers[is_own]).tolist():
            found[number][:, index] = is_own & (numbers == number)
    if not found:
        others = f"its scores are from {', '.join(scores.models)}" if scores.models else "it names no model"
        raise FourviewError(f"{scores.sheet.name} has no score from {model}: {others}")
    known = {folder.name for folder in versions(repository, model)}
    if known.isdisjoint(found):
        raise FourviewError(
            f"{scores.sheet.name} was scored by {model} version {', '.join(sorted(found))}, "
            f"which {repository} does not have"
        )
    return {number: breasts for number, breasts in found.items() if number in known}


def choose_version(repository: Path, model: str, number: int | None, scorers: list[Card]) -> Card:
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


def unscaled_logits(scores: Scores, scored_by: list[tuple[Card, Array]]) -> Array:
    """Return the logits of the weights themselves, where those versions alone scored an exam; else NaN."""
    logits = np.full(scores.breasts.shape, np.nan)
    thresholds = np.array(
        [scores.sheet.parse(f"{side.word}_threshold", read_score, np.nan) for side in Side]
    ).T
    for card, breasts in scored_by:
        given = scores.breasts[breasts]
        stated = thresholds[breasts & ~np.isnan(thresholds)]
        expected = np.nan if card.threshold is None else card.threshold
        if given.min() < 0 or given.max() > 1 or not np.allclose(stated, expected, atol=2 * _ROUNDING):
            raise FourviewError(
                f"{scores.sheet.name} has scores or thresholds that this repository's {card.model} version "
                f"{card.version} cannot have given; score the exams again with it"
            )
        given = given.clip(_ROUNDING / 2, 1 - _ROUNDING / 2)
        logits[breasts] = card.scaling.undo(np.log(given / (1 - given)))
    logits[(np.isnan(logits) != np.isnan(scores.breasts)).any(axis=1)] = np.nan
    return logits


def _numbers(cards: list[Card]) -> str:
    return " and ".join(card.version for card in cards)
