"""Compare fourview's scores with those that a model's authors got from the same images."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path
from unicodedata import normalize

import numpy as np

from fourview.data.manifest import read_view_cells
from fourview.data.sheets import Row, load_sheet
from fourview.dicom.describe import describe
from fourview.errors import FourviewError, UnusableImageError
from fourview.models.card import Card
from fourview.models.parity import drift
from fourview.models.scoring import sigmoid
from fourview.pixels.loader import Loader
from fourview.pixels.scaling import model_input
from fourview.system.progress import printable
from fourview.types import Array, Side, View
from fourview_export.outside.interface import SMALLEST_PROBABILITY

MOST_IMAGES = 256
_ALIASES = {
    "path": ("file", "image", "file_path", "image_path", "filename"),
    "score": ("probability", "prediction", "expected", "expected_score"),
    "laterality": ("side",),
}
_COARSEST_ROUNDING = 5e-5  # scores are taken to have four decimals at least
_SHOWN = 5


@dataclass(frozen=True)
class Expected:
    """A score that the authors' code gave."""

    where: str
    score: float
    rounding: float  # how far from it the unrounded score may have been

    def drift(self, logit: float) -> float:
        """Return how far the logit is from this score, as a share of what the parity gate allows."""
        low, high = (_logit(self.score + step) for step in (-self.rounding, self.rounding))
        ours = np.clip(logit, _logit(0), _logit(1))
        return drift(ours, np.clip(ours, low, high))


@dataclass(frozen=True)
class CheckSheet:
    exams: Array  # as the wrapped model takes them. A lone view is both of its breast's views
    expected: list[Expected]  # for each breast of each exam

    def compare(self, logits: Array) -> str:
        """Return how close the logits are to the authors' scores, or raise FourviewError with the worst."""
        rows = [
            (each.drift(z), each, float(sigmoid(z)))
            for each, z in zip(self.expected, logits.flat, strict=True)
        ]
        rows.sort(key=lambda row: row[0], reverse=True)
        largest = max(abs(score - each.score) for _, each, score in rows)
        if not (wrong := [row for row in rows if row[0] > 1]):
            share = f"{rows[0][0]:.0%} of the limit"
            return f"all {len(rows)} scores are the authors', within {largest:.4f} ({share})"
        lines = [
            f"{len(wrong)} of {len(rows)} scores differ from the authors', by up to {largest:.4f}, so the "
            "model is not added. Check the card's [input], [output] and [preprocessing] against their code.",
            *(
                f"  {each.where}: {score:.4f}, not {each.score:.4f} ({moved:.1f} times the limit)"
                for moved, each, score in wrong[:_SHOWN]
            ),
        ]
        raise FourviewError("\n".join(lines))


def read_check_sheet(path: Path, card: Card) -> CheckSheet:
    """Return the sheet's images, preprocessed as the card says, with the scores that they should get."""
    sheet = load_sheet(path, ["path", ("score", "logit")], _ALIASES)
    if not 0 < len(sheet) <= MOST_IMAGES:
        raise FourviewError(f"{path} must list 1 to {MOST_IMAGES} images, not {len(sheet)}")
    rows = [sheet.row(index) for index in range(len(sheet))]
    exams = [[row, row] for row in rows] if card.takes == "view" else _group(rows, path.parent, card)
    expected = [_expected(exam[start : start + 2]) for exam in exams for start in range(0, len(exam), 2)]
    with Loader() as loader:
        loading = {row.where: loader.view(_file(row, path.parent), card.preprocessing) for row in rows}
        pixels = {}
        for where, view in loading.items():
            try:
                pixels[where] = view.result().pixels
            except UnusableImageError as error:
                raise FourviewError(f"{where}: {error}") from None
    return CheckSheet(
        model_input(np.array([[pixels[row.where] for row in exam] for exam in exams])), expected
    )


def _file(row: Row, folder: Path) -> Path:
    if not (file := folder / row["path"].replace("\\", "/")).is_file():
        raise FourviewError(f"{row.where}: there is no file {printable(str(file))}")
    return file


def _group(rows: Sequence[Row], folder: Path, card: Card) -> list[list[Row]]:
    """Return the rows of each breast or exam, in the model's order. Cells count before headers."""
    studies: dict[str, dict[View, Row]] = defaultdict(dict)
    for row in rows:
        image = describe(_file(row, folder))
        is_labelled = row.get("laterality") and row.get("view")
        view = read_view_cells(row, "laterality", "view") if is_labelled else image.view
        if not (view and (study := row.get("study_id") or image.study_uid)):
            raise FourviewError(f"{row.where}: no header names the image; give study_id, laterality and view")
        if studies[study].setdefault(view, row) is not row:
            raise FourviewError(
                f"{row.where}: this study's {view} is in {studies[study][view].where} already"
            )
    exams = []
    for found in studies.values():
        for views in [tuple(View)] if card.takes == "exam" else [side.views for side in Side]:
            present = [found[view] for view in views if view in found]
            missing = [view for view in views if view not in found]
            if present and missing:
                raise FourviewError(
                    f"{present[0].where}: the sheet lacks this study's {' and '.join(missing)}"
                )
            if present:
                exams.append(present)
    return exams


def _expected(breast: Sequence[Row]) -> Expected:
    """Return a breast's score, which may stand in either of its rows, or in both."""
    scored = [row for row in breast if row.get("score") or row.get("logit")] or breast
    first, *others = map(_read_score, scored)
    if any(other.score != first.score for other in others):
        raise FourviewError(f"{first.where} and {others[0].where} are of one breast, but differ in score")
    return first


def _read_score(row: Row) -> Expected:
    if row.get("logit"):
        return Expected(row.where, float(sigmoid(np.array(float(row.parse("logit", _read_number))))), 0)
    score = row.parse("score", _read_number)
    if not 0 <= score <= 1:
        raise FourviewError(
            f"{row.where}: score is {score}, not from 0 to 1; name a column of logits `logit`"
        )
    last_digit = 10.0 ** int(score.as_tuple().exponent)
    return Expected(row.where, float(score), min(last_digit / 2, _COARSEST_ROUNDING))


def _read_number(cell: str) -> Decimal:
    text = normalize("NFKC", cell).replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        if math.isfinite(number := Decimal(text.removesuffix("%"))):
            return number.scaleb(-2) if text.endswith("%") else number
    except InvalidOperation:
        pass
    raise ValueError("expected a number")


def _logit(score: float) -> float:
    return math.log(max(score, SMALLEST_PROBABILITY) / max(1 - score, SMALLEST_PROBABILITY))
