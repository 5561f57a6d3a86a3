"""Read what became of the patients: a registry's sheet, with one row a breast, an exam or a patient."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np

from fourview.data.dates import DateOrder, looks_like_date, read_dates
from fourview.data.ids import read_id
from fourview.data.manifest import LABEL_WORDS
from fourview.data.sheets import Sheet, load_sheet, loose_spelling, meaning_of
from fourview.errors import FourviewError
from fourview.types import Array

KEYS = ("study_id", "accession", "patient_id")  # the most exact first
EXAM_ALIASES = {
    "study_id": ("study_uid", "study_instance_uid", "study", "exam_id"),
    "accession": ("accession_number", "accession_no", "accession_nr", "accession_id", "acc_no"),
    "patient_id": (
        "mrn",
        "medical_record_number",
        "patient_number",
        "patient_no",
        "pat_id",
        "patient",
        "id1",
    ),
    "study_date": ("exam_date", "date_of_exam", "examination_date", "screening_date", "mammogram_date"),
}
_ALIASES = {
    **EXAM_ALIASES,
    "age": ("patient_age", "age_at_exam", "age_years"),
    "density": ("breast_density",),
    "laterality": (
        "side",
        "cancer_side",
        "cancer_laterality",
        "tumor_side",
        "tumour_side",
        "breast",
        "left_right",
    ),
    "label": ("cancer", "breast_cancer", "malignant", "classification", "outcome"),
    "diagnosis_date": (
        *("date_of_diagnosis", "dx_date", "date_dx", "date_of_dx", "date_diagnosed", "diagnosed_on"),
        *("diagnosed", "cancer_date", "cancer_diagnosis_date", "incidence_date", "date_of_incidence"),
    ),
}
OUTCOME_COLUMNS = tuple(_ALIASES)
YES_OR_NO = LABEL_WORDS | {"y": 1, "n": 0, "positive": 1, "negative": 0}
UNKNOWN_WORDS = ("unknown", "na", "n/a", "nan", "null", "-", "?")
_LABELS: dict[str, float] = {
    **YES_OR_NO,
    **dict.fromkeys(("cancer", "malignant", "invasive", "dcis"), 1),
    **dict.fromkeys(("no cancer", "benign", "normal"), 0),
    **dict.fromkeys(UNKNOWN_WORDS, np.nan),
}
_RESULT_COLUMNS = ("result", "diagnosis", "pathology", "histology", "biopsy_result", "pathology_result")
_MAY_NAME_A_LABEL = re.compile(r"cancer|malign|label|outcome|result|diagnos|patholog|histolog|^(left|right)$")
_NAMES_A_DATE = re.compile(r"(^|_)(date|year)(_|$)|dt$")
_NAMES_A_LIFE_DATE = re.compile(r"birth|born|death|died|(^|_)do[bd](_|$)")
_SIDES = {
    **dict.fromkeys(("l", "left", "lt", "left breast"), 1),
    **dict.fromkeys(("r", "right", "rt", "right breast"), 2),
    **dict.fromkeys(("b", "both", "bilateral", "l+r", "l/r", "left and right"), 3),
    **dict.fromkeys(("none", "unspecified", *UNKNOWN_WORDS), 0),
}


@dataclass(frozen=True)
class OutcomeRules:
    """The rules say what a sheet cannot say itself."""

    unlisted_negative: bool = False  # an exam or breast without a row has no cancer
    follow_up_months: int = 12  # a cancer counts for the exams of this many months before its diagnosis
    complete_until: date | None = None  # an exam whose follow-up ends later is left out
    date_order: DateOrder | None = None


@dataclass(frozen=True)
class Outcomes:
    """Each array has an item for each row of the sheet."""

    sheet: Sheet
    rules: OutcomeRules
    label_column: str  # "" if there is none
    labels: Array  # 1 for cancer, 0 for none, NaN for unknown
    sides: Array  # (rows, 2): whether the row names the left breast, and the right
    study_dates: Array
    diagnosis_dates: Array


def read_outcomes(
    source: Path | Iterable[Mapping[str, object]],
    rules: OutcomeRules | None = None,
    name: str = "the outcomes",
) -> Outcomes:
    """Return the outcomes in a CSV or Excel file, or in rows, which `name` then names."""
    rules = rules or OutcomeRules()
    if isinstance(source, Path):
        sheet = load_sheet(source, [KEYS], _ALIASES)
    else:
        sheet = Sheet.of(name, source, _ALIASES)
    sheet = _without_bare_total(sheet)
    if not sheet:
        raise FourviewError(f"{sheet.name} has no rows")
    _refuse_unnamed_rows(sheet)
    label_column = "label" if "label" in sheet.columns else _find_label_column(sheet)
    codes = np.array(sheet.parse("laterality", partial(meaning_of, meanings=_SIDES), 0))
    diagnosed = read_dates(sheet, "diagnosis_date", rules.date_order)
    outcomes = Outcomes(
        sheet,
        rules,
        label_column,
        labels=_read_labels(sheet, label_column, rules, ~np.isnat(diagnosed), codes > 0),
        sides=np.column_stack([codes & 1, codes & 2]) > 0,
        study_dates=read_dates(sheet, "study_date", rules.date_order),
        diagnosis_dates=diagnosed,
    )
    if sheet.columns.keys().isdisjoint(("study_id", "accession", "study_date")):
        refuse_unread_dates(outcomes, np.flatnonzero(outcomes.labels == 1))
    return outcomes


def refuse_unread_dates(outcomes: Outcomes, rows: Array) -> None:
    """Refuse a date of unknown meaning in these rows of cancers: to ignore it would label the wrong exams."""
    sheet = outcomes.sheet
    if "diagnosis_date" in sheet.columns:
        return
    for name, cells in sheet.columns.items():
        if name in OUTCOME_COLUMNS or _NAMES_A_LIFE_DATE.search(name):
            continue
        filled = {cells[row] for row in rows.tolist()} - {""}
        if filled and (_NAMES_A_DATE.search(name) or any(map(looks_like_date, filled))):
            raise FourviewError(
                f"{sheet.name}: which date is {name}? Name it diagnosis_date or study_date, or remove it"
            )


def _find_label_column(sheet: Sheet) -> str:
    """Return the column of another name that says which rows have no cancer, or "". Doubt is refused."""
    found = [
        name for name, cells in sheet.columns.items() if name not in OUTCOME_COLUMNS and _denies(name, cells)
    ]
    if not found:
        return ""
    if len(found) == 1 and found[0] in _RESULT_COLUMNS:
        return found[0]
    raise FourviewError(
        f"{sheet.name}: going by {' and '.join(found)}, some rows may have no cancer. "
        "Give each row's label in one column named cancer, and any side in one named side"
    )


def _denies(column: str, cells: Iterable[str]) -> bool:
    """Return whether the column may say that a row has no cancer. A "no" under "Recalled" does not."""
    words = set(map(loose_spelling, set(cells)))
    if words.isdisjoint(("benign", "no cancer", "cancer", "malignant")) and not _MAY_NAME_A_LABEL.search(
        column
    ):
        return False
    is_ticked = "" in words and len(words) > 1 and words <= {"", "x", *YES_OR_NO}
    return is_ticked or any(
        _LABELS.get(word.removesuffix(".0")) == 0 or re.search(r"\b(benign|normal)\b", word) for word in words
    )


def _read_labels(sheet: Sheet, column: str, rules: OutcomeRules, is_dated: Array, has_side: Array) -> Array:
    """Return each row's label. Without a label, a date of diagnosis means cancer."""
    if column:
        labels = np.array(sheet.parse(column, partial(meaning_of, meanings=_LABELS), np.nan), float)
        return np.where(np.isnan(labels) & is_dated, 1, labels)
    if "diagnosis_date" not in sheet.columns:
        if not rules.unlisted_negative:
            raise FourviewError(
                f"{sheet.name} has no column named label, cancer or diagnosis_date; "
                "if it lists cancers only, give --unlisted-negative"
            )
        return np.ones(len(sheet))
    if (doubtful := ~is_dated & (has_side | rules.unlisted_negative)).any():
        raise FourviewError(
            f"{sheet.row(int(doubtful.argmax())).where}: diagnosis_date is empty, so is it a cancer? "
            "Fill it in, or add a column named cancer"
        )
    return is_dated.astype(float)


def _without_bare_total(sheet: Sheet) -> Sheet:
    """Return the sheet without a last row that has no ID, and only sums up the labels."""
    last = sheet.row(-1) if sheet else None
    if not last or any(map(last.get, KEYS)) or not (last.get("label").isdecimal() and int(last["label"]) > 1):
        return sheet
    columns = {name: cells[:-1] for name, cells in sheet.columns.items()}
    return replace(sheet, numbers=sheet.numbers[:-1], columns=columns)


def _refuse_unnamed_rows(sheet: Sheet) -> None:
    for index, ids in enumerate(zip(*(sheet.parse(key, read_id, "") for key in KEYS), strict=True)):
        if not any(ids):
            names = " and ".join(key for key in KEYS if key in sheet.columns) or " or ".join(KEYS)
            raise FourviewError(f"{sheet.row(index).where}: {names} is empty")
