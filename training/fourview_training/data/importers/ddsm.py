"""Import the two editions of the DDSM film collection."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from fourview.data.manifest import SIDE_WORDS
from fourview.data.sheets import Row, read_sheet
from fourview_training.data.importers.common import Imported, by_stem, find_sheets, image_files, listed_image

_STATUS = {"normal": "normal", "benign": "benign", "cancer": "malignant"}
_PATHOLOGY = {"malignant": "malignant", "benign": "benign", "benign_without_callback": "benign"}
_FULL_IMAGE = re.compile(r"(?:Mass|Calc)-(?:Training|Test)_(P_\d+_(?:LEFT|RIGHT)_(?:CC|MLO))(?!_\d)", re.I)


def mini_ddsm(root: Path) -> Iterator[Imported]:
    """Yield Mini-DDSM's images. `Status` describes a case, so masks and OVERLAY files label the breasts."""
    files = by_stem(root)
    rows = read_sheet(find_sheets(root, r"DataWMask\.(xlsx|csv)")[0], ("filename", "view", "side", "status"))
    found = defaultdict(set)
    for row in rows:
        stem = PureWindowsPath(row["filename"]).stem
        found[stem.partition(".")[0], row.choice("side", SIDE_WORDS)].add(
            _lesion(row, files.get(stem.lower()))
        )
    for row in rows:
        stem = PureWindowsPath(row["filename"]).stem
        case = stem.partition(".")[0]
        pathology = _worst(found[case, row.choice("side", SIDE_WORDS)])
        path, cancer = files.get(stem.lower()), pathology == "malignant"
        mask = files.get(PureWindowsPath(row.get("tumour_contour")).stem.lower())
        yield listed_image(
            row,
            path,
            case,
            case,
            "side",
            "view",
            cancer,
            pathology=pathology,
            density=row.get("density"),
            mask=mask.name if mask else "",
        )


def cbis_ddsm(root: Path) -> Iterator[Imported]:
    """Yield an image for each lesion's row. A breast has cancer if any of the sheets says so."""
    files = {
        match[1].upper(): path
        for path in image_files(root)
        if (match := _FULL_IMAGE.search(str(path.relative_to(root))))
    }
    columns = ("patient_id", "left_or_right_breast", "image_view", "pathology")
    rows = [
        (row, "test" if "test" in sheet.name.lower() else "")
        for sheet in find_sheets(root, r"(mass|calc)casedescription(train|test)set\.csv")
        for row in read_sheet(sheet, columns)
    ]
    found = defaultdict(set)
    for row, _ in rows:
        found[row["patient_id"], row.choice(columns[1], SIDE_WORDS)].add(row.choice("pathology", _PATHOLOGY))
    for row, split in rows:
        patient, side = row["patient_id"], row.choice(columns[1], SIDE_WORDS)
        path = files.get(f"{patient}_{side.word}_{row['image_view']}".upper())
        pathology = _worst(found[patient, side])
        extra = {"density": row.get("breast_density"), "finding": row.get("abnormality_type"), "split": split}
        yield listed_image(
            row,
            path,
            patient,
            patient,
            columns[1],
            columns[2],
            pathology == "malignant",
            pathology=pathology,
            **extra,
        )


def _lesion(row: Row, image: Path | None) -> str:
    """Return the pathology that one view's OVERLAY file or masks show."""
    if image and (overlay := image.with_suffix(".OVERLAY")).exists():
        return "malignant" if b"MALIGNANT" in overlay.read_bytes() else "benign"
    masked = any(row.get(column) not in ("", "-") for column in ("tumour_contour", "tumour_contour2"))
    return row.choice("status", _STATUS) if masked else "normal"


def _worst(pathologies: set[str]) -> str:
    return next(name for name in ("malignant", "benign", "normal") if name in pathologies)
