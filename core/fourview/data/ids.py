"""Match IDs that a spreadsheet may have respelled."""

import re
from collections import defaultdict
from collections.abc import Set

from fourview.data.sheets import loose_spelling
from fourview.errors import FourviewError

_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.I)
_AS_NUMBER = re.compile(r"(\d+|\d{1,3}(,\d{3})+)(\.0{1,2})?")  # such as 1,234 or 1234.0


def read_id(cell: str) -> str:
    """Return the ID, unless a spreadsheet has rounded it: different patients would then share it."""
    if "+" in cell and _ROUNDED.fullmatch(cell):
        raise ValueError("that is a rounded number: format the column as text")
    return cell


def loose_id(name: str) -> str:
    """Return the ID without what a spreadsheet or a typist changes: case, leading zeros and number format."""
    if number := _AS_NUMBER.fullmatch(name):
        return number[1].replace(",", "").lstrip("0")
    return loose_spelling(name).lstrip("0")


def match_ids(in_sheet: Set[str], in_exams: Set[str], sheet_name: str) -> dict[str, str]:
    """Return the exams' spelling of each of the sheet's IDs that they have. Doubt is refused."""
    _refuse_lost_zeros(in_sheet, in_exams, sheet_name)
    matched = {name: name for name in in_sheet & in_exams if name}
    if not (others := sorted(in_sheet - in_exams - {""})):
        return matched
    alike = defaultdict(list)
    for name in in_exams - {""}:
        alike[loose_id(name)].append(name)
    taken = {name: name for name in matched}
    for name in others:
        if not (candidates := alike.get(loose_id(name))):
            continue
        # With 007 and 7 both in one sheet, they may be two patients.
        rival = taken.setdefault(candidates[0], name)
        if len(candidates) > 1 or loose_spelling(rival) != loose_spelling(name):
            raise FourviewError(
                f"{sheet_name}: the ID {name} is ambiguous; spell it as in {sorted(candidates)}"
            )
        matched[name] = candidates[0]
    return matched


def _refuse_lost_zeros(in_sheet: Set[str], in_exams: Set[str], sheet_name: str) -> None:
    """Refuse 123 where the exams have both it and 0123, unless the sheet shows that it kept its zeros."""
    if any(name.startswith("0") and name.lstrip("0") for name in in_sheet):
        return
    padded = (name for name in in_exams if name.startswith("0") and name.isdecimal() and name.lstrip("0"))
    if twins := [name for name in padded if (bare := name.lstrip("0")) in in_exams and bare in in_sheet]:
        raise FourviewError(
            f"{sheet_name}: the ID {min(twins).lstrip('0')} is ambiguous, since it may be {min(twins)} "
            "without its zeros; give each of them a row"
        )
