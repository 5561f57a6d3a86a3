"""Import the two editions of the DDSM film collection."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from fourview.data.manifest import SIDE_WORDS
from fourview.data.sheets import Row, read_sheet
from fourview_training.data.importers.common import Imported, find_sheets, listed_image
from fourview_training.data.importers.files import ImageFiles

_STATUS = {"normal": "normal", "benign": "benign", "cancer": "malignant"}
_PATHOLOGY = {"malignant": "malignant", "benign": "benign", "benign_without_callback": "benign"}
_FULL_IMAGE = re.compile(r"(Mass|Calc)-(?:Training|Test)_(P_\d+_(?:LEFT|RIGHT)_(?:CC|MLO))(?!_\d)", re.I)


def mini_ddsm(root: Path) -> Iterator[Imported]:
    """Yield Mini-DDSM's images. `Status` describes a case, so masks and OVERLAY files label the breasts."""
    files = ImageFiles(root)
    rows = read_sheet(find_sheets(root, r"DataWMask\.(xlsx|csv)")[0], ("filename", "view", "side", "status"))
    found = defaultdict(set)
    images = []
    for row in rows:
        stem = PureWindowsPath(row["filename"]).stem
        case, side = stem.partition(".")[0], row.choice("side", SIDE_WORDS)
        file = files.mammogram(stem, row.where)
        found[case, side].add(_lesion(row, files.named(stem)))
        images.append((row, file, case, side))
    for row, file, case, side in images:
        pathology = _worst(found[case, side])
        masks = files.named(PureWindowsPath(row.get("tumour_contour")).stem)
        mask = next(
            (mask.name for mask in masks if isinstance(file, Path) and mask.parent == file.parent), ""
        )
        extra = {"pathology": pathology, "density": row.get("density"), "mask": mask}
        yield listed_image(row, file, case, case, "side", "view", pathology == "malignant", **extra)


def cbis_ddsm(root: Path) -> Iterator[Imported]:
    """Yield an image for each lesion's row. A breast has cancer if any of the sheets says so."""
    files = ImageFiles(root, lambda path: _full_image_name(path.relative_to(root)))
    columns = ("patient_id", "left_or_right_breast", "image_view", "pathology")
    rows = [
        (row, "test" in sheet.name.lower())
        for sheet in find_sheets(root, r"(mass|calc)casedescription(train|test)set\.csv")
        for row in read_sheet(sheet, columns)
    ]
    found = defaultdict(set)
    for row, _ in rows:
        found[row["patient_id"], row.choice(columns[1], SIDE_WORDS)].add(row.choice("pathology", _PATHOLOGY))
    tested = {row["patient_id"] for row, is_test in rows if is_test}
    for row, _ in rows:
        patient, side = row["patient_id"], row.choice(columns[1], SIDE_WORDS)
        view = f"{patient}_{side.word}_{row['image_view']}"
        # A film with both kinds of lesion is published twice, once under each.
        path = files.mammogram(f"Mass {view}" if files.named(f"Mass {view}") else f"Calc {view}", row.where)
        split = "test" if patient in tested else ""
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


def _full_image_name(path: Path) -> str:
    """Return a name such as "Mass P_00001_LEFT_CC", or none for the numbered crop or mask of a lesion."""
    match = _FULL_IMAGE.search(str(path))
    return f"{match[1]} {match[2]}" if match else ""


def _lesion(row: Row, images: Sequence[Path]) -> str:
    """Return the pathology that one view's OVERLAY file or masks show."""
    if overlays := [overlay for image in images if (overlay := image.with_suffix(".OVERLAY")).exists()]:
        return "malignant" if any(b"MALIGNANT" in overlay.read_bytes() for overlay in overlays) else "benign"
    masked = any(row.get(column) not in ("", "-") for column in ("tumour_contour", "tumour_contour2"))
    return row.choice("status", _STATUS) if masked else "normal"


def _worst(pathologies: set[str]) -> str:
    return next(name for name in ("malignant", "benign", "normal") if name in pathologies)
