"""Import the digital mammography sets whose sheets name every image."""

from collections.abc import Iterator
from pathlib import Path

from fourview.data.manifest import LABEL_WORDS, SPLIT_WORDS
from fourview.data.sheets import Row, read_sheet
from fourview_training.data.importers.common import Imported, birads, find_sheets, listed_image
from fourview_training.data.importers.files import Dropped, ImageFiles

_SUSPICIOUS = 4  # sets without pathology count BI-RADS 4 and above as cancer, as the FV-Net paper does


def vindr(root: Path) -> Iterator[Imported]:
    """Yield VinDr-Mammo's images, with its published split."""
    files = ImageFiles(root)
    sheet = find_sheets(root, r"breastlevelannotations\.csv")[0]
    for row in read_sheet(sheet, ("study_id", "image_id", "laterality", "view_position", "breast_birads")):
        study, cancer = row["study_id"], birads(row, "breast_birads") >= _SUSPICIOUS
        extra = {
            "density": row.get("breast_density")[-1:],
            "split": row.get("split") and row.choice("split", SPLIT_WORDS),
        }
        path = files.mammogram(row["image_id"], row.where)
        yield listed_image(row, path, study, study, "laterality", "view_position", cancer, **extra)


def rsna(root: Path) -> Iterator[Imported]:
    """Yield the images of the RSNA 2023 challenge."""
    files = ImageFiles(root)
    sheet = find_sheets(root, r"train\.csv")[0]
    for row in read_sheet(sheet, ("patient_id", "image_id", "laterality", "view", "cancer")):
        if row.get("implant") and row.choice("implant", LABEL_WORDS) == 1:
            yield Dropped("implant, and the sheet does not say which views are displaced", row.where)
            continue
        patient, cancer = row["patient_id"], row.choice("cancer", LABEL_WORDS) == 1
        extra = {"density": row.get("density"), "site": row.get("site_id"), "machine": row.get("machine_id")}
        yield listed_image(
            row,
            files.mammogram(row["image_id"], row.where),
            patient,
            patient,
            "laterality",
            "view",
            cancer,
            **extra,
        )


def inbreast(root: Path) -> Iterator[Imported]:
    """Yield INbreast's images. The patient is only in the file's name, and the date tells exams apart."""
    files = ImageFiles(
        root, lambda path: path.stem.partition("_")[0] if path.suffix.lower() == ".dcm" else ""
    )
    sheet = find_sheets(root, r"INbreast\.(csv|xlsx?)")[0]
    for row in read_sheet(sheet, ("file_name", "laterality", "view", "acquisition_date", "bi_rads")):
        path = files.mammogram(row["file_name"], row.where)
        patient = path.stem.split("_")[1] if isinstance(path, Path) else ""
        row = Row(row.where, {**row.cells, "view": "MLO" if row["view"].upper() == "ML" else row["view"]})
        study, cancer = f"{patient}-{row['acquisition_date']}", birads(row, "bi_rads") >= _SUSPICIOUS
        yield listed_image(row, path, patient, study, "laterality", "view", cancer, density=row.get("acr"))


def cdd_cesm(root: Path, image_type: str) -> Iterator[Imported]:
    """Yield the subtracted images (CESM) or the low-energy ones (DM). No model should be given both."""
    files = ImageFiles(root)
    sheet = find_sheets(root, r"Radiologymanualannotations\.(xlsx|csv)")[0]
    outcome = "pathology_classification_follow_up"
    for row in read_sheet(sheet, ("image_name", "patient_id", "side", "type", "view", outcome)):
        if row["type"].upper() != image_type:
            yield Dropped(f"of type {row['type']}, not {image_type}", row.where)
            continue
        pathology = row.choice(outcome, {name: name for name in ("normal", "benign", "malignant")})
        path, patient = files.mammogram(row["image_name"], row.where), row["patient_id"]
        extra = {"pathology": pathology, "machine": row.get("machine")}
        yield listed_image(row, path, patient, patient, "side", "view", pathology == "malignant", **extra)
