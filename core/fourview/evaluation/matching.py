"""Find the exams that each row of an outcome sheet speaks of."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fourview.data.ids import match_ids
from fourview.data.sheets import Sheet
from fourview.errors import FourviewError
from fourview.evaluation.outcomes import KEYS, Outcomes
from fourview.types import Array


class Matches(NamedTuple):
    """Each array has an item for each pair of a row and an exam."""

    rows: Array
    exams: Array
    is_named: Array  # the row names this very exam, and not just its patient


def match_rows(exams: Sheet, dates: Array, outcomes: Outcomes) -> Matches:
    """Pair each row with the exam that it names by UID, accession or date, or else with its patient's exams.

    A cancer with a date of diagnosis is always paired with all of its patient's exams.
    """
    sheet, exam_patients = outcomes.sheet, exams.column("patient_id")
    patients = _as_exams_spell("patient_id", exams, sheet)
    by_patient = _places(exam_patients)
    named: list[Sequence[int]] = [()] * len(sheet)
    names_an_exam = ~np.isnat(outcomes.study_dates) & ~np.isnat(dates).all()
    for key in KEYS[:-1]:
        if key in sheet.columns and any(exams.column(key)):
            _match_by(key, exams, sheet, patients, named)
            names_an_exam |= np.array(list(map(bool, sheet.columns[key])))

    days, row_days = dates.tolist(), outcomes.study_dates.tolist()
    is_dated_cancer = ((outcomes.labels == 1) & ~np.isnat(outcomes.diagnosis_dates)).tolist()
    pairs: list[int] = []  # flat, which takes a fraction of the memory
    for row, (found, patient, is_of_one_exam) in enumerate(
        zip(named, patients, names_an_exam.tolist(), strict=True)
    ):
        hers = by_patient.get(exam_patients[found[0]] if found else patient, ())
        if not found and row_days[row]:
            found = [exam for exam in hers if days[exam] == row_days[row]]
        for exam in found:
            pairs += row, exam, True
        if is_dated_cancer[row] or not is_of_one_exam:
            for exam in hers:
                if exam not in found:
                    pairs += row, exam, False
    rows, matched, is_named = np.array(pairs, int).reshape(-1, 3).T
    return Matches(rows, matched, is_named > 0)


def _match_by(
    key: str, exams: Sheet, sheet: Sheet, patients: Sequence[str], named: list[Sequence[int]]
) -> None:
    """Put into `named` the exams that have each row's ID, for the rows that have none yet."""
    places, exam_patients = _places(exams.column(key)), exams.column("patient_id")
    # A manifest may number each patient's studies from 1.
    is_by_patient = any(len({exam_patients[e] for e in found}) > 1 for found in places.values() if found[1:])
    # A UID is sure enough by itself where the exams are anonymised, so that they have none of the patients.
    listed = patients if key == "study_id" and not any(patients) else sheet.column("patient_id")
    for row, name in enumerate(_as_exams_spell(key, exams, sheet)):
        if not name or named[row]:
            continue
        found, patient = places[name], patients[row]
        if "patient_id" not in sheet.columns:
            if found[1:] and len({exam_patients[exam] for exam in found}) > 1:
                raise FourviewError(
                    f"{sheet.row(row).where}: several patients have this {key}; add patient_id"
                )
        elif is_by_patient:
            found = [exam for exam in found if exam_patients[exam] == patient]
        elif listed[row] and exam_patients[found[0]] not in ("", patient):
            raise FourviewError(
                f"{sheet.row(row).where}: the exam with this {key} is another patient's. "
                "Correct the row, or remove patient_id if the exams are anonymised"
            )
        named[row] = found


def _as_exams_spell(key: str, exams: Sheet, sheet: Sheet) -> list[str]:
    """Return each row's ID as the exams spell it, or "" if no exam has it."""
    cells = sheet.column(key)
    spelled = match_ids(distinct := set(cells), set(exams.column(key)), sheet.name)
    if sheet.is_windows_1252 and (
        unsure := [name for name in distinct - spelled.keys() if not name.isascii()]
    ):
        raise FourviewError(
            f"{sheet.name}: no exam has the {key} {min(unsure)}, which may be misread; save it as CSV UTF-8"
        )
    return [spelled.get(cell, "") for cell in cells]


def _places(cells: Sequence[str]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for index, cell in enumerate(cells):
        if cell:
            places[cell].append(index)
    return places
