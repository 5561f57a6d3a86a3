"""Import MIAS, whose MLO views come in pairs: the odd number is a patient's right breast."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fourview.data.manifest import Entry
from fourview.types import View
from fourview_training.data.importers.common import Imported, find_sheets
from fourview_training.data.importers.files import Dropped, ImageFiles

_HEIGHT = 1024  # the sheet counts rows from the bottom
_LINE = re.compile(r"(mdb\d{3})\s+([FGD])\s+([A-Z]+)(?:\s+([BM]))?(?:\s+(\d+)\s+(\d+))?", re.I)


def mias(root: Path) -> Iterator[Imported]:
    files = ImageFiles(root)
    sheet = find_sheets(root, r"Info\.txt")[0]
    findings = defaultdict(list)
    for line in sheet.read_text("utf-8-sig", "replace").splitlines():
        if match := _LINE.match(line.strip()):
            findings[match[1].lower()].append([part.upper() for part in match.groups("")[1:]])
    for name, lines in findings.items():
        file = files.mammogram(name, f"{sheet}, {name}")
        if isinstance(file, Dropped):
            yield file
            continue
        density, finding, severity, x, y = max(lines, key=lambda line: line[2])  # M after B
        number = int(name[3:])
        patient = str((number + 1) // 2)
        pathology = {"M": "malignant", "B": "benign", "": "normal"}[severity]
        extra = {"density": density, "finding": finding, "pathology": pathology}
        if x:
            extra["lesion"] = f"{x} {_HEIGHT - 1 - int(y)}"
        view = View.RMLO if number % 2 else View.LMLO
        yield Entry(patient, patient, file, view, int(severity == "M"), extra)
