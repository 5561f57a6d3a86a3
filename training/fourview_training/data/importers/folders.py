"""Import DICOM folders: side and view come from the headers, and labels from a sheet of outcomes."""

import filecmp
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from fourview.data.dates import read_dates
from fourview.data.ids import loose_id
from fourview.data.manifest import COLUMNS, KIND_COLUMN, SPLIT_WORDS, Entry
from fourview.data.result_rows import IMAGE_COLUMNS, image_cells
from fourview.data.sheets import Row, Sheet, loose_spelling
from fourview.data.studies import as_stray, find_files
from fourview.dicom.describe import describe
from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.evaluation.labels import UNMATCHED, label_exams
from fourview.evaluation.outcomes import OutcomeRules, read_outcomes
from fourview.exams.choice import KIND_NAMES
from fourview.exams.exam import Exam, assemble
from fourview.exams.preparation import prepare
from fourview.pixels.loader import Loader
from fourview.pixels.settings import Preprocessing
from fourview.system.progress import progress
from fourview.system.workload import core_count
from fourview.types import Kind, Side
from fourview_training.data.importers.common import Imported, find_sheets
from fourview_training.data.importers.files import MASK_REASON, Dropped, is_mask

_FILES_A_TASK = 64
_SMALL_VIEWS = Preprocessing(height=64, width=64)
_NOT_CARRIED = (*COLUMNS, KIND_COLUMN, "source", "split", "accession", "study_date")
_OF_THE_WHOLE_EXAM = ("age", "density", "site", "machine")


def labelled_folder(
    root: Path,
    sheet: Path,
    other_breast_negative: bool = False,
    keep: Collection[Kind] = (),
    rules: OutcomeRules | None = None,
) -> Iterator[Imported]:
    """Yield each usable image with its breast's label, and each image or row that is dropped."""
    outcomes = read_outcomes(sheet, rules)
    exams, strays = _read_exams(root, keep)
    skipped = strays + [image for exam in exams for image in exam.skipped]
    yield from (Dropped(_why_skipped(image, keep), str(image.path)) for image in skipped)

    exams = [exam for exam in exams if exam.images]
    headers = Sheet.of(str(root), ({"study_id": e.study_uid, **image_cells(e.patients[0])} for e in exams))
    labels = label_exams(headers, read_dates(headers, "study_date"), outcomes)
    breasts = labels.breasts
    if other_breast_negative:
        breasts = np.where(np.isnan(breasts) & ~np.isnan(labels.exams[:, None]), 0, breasts)

    used = labels.is_row_matched.copy()
    for index, exam in enumerate(exams):
        rows = [
            outcomes.sheet.row(row) if row >= 0 else None
            for row in (*labels.breast_rows[index], labels.exam_rows[index])
        ]
        patient, shared = _exam_cells(headers.row(index), [row for row in rows if row])
        for place, side in enumerate(Side):
            images = [(view, image) for view in side.views for image in exam.views.get(view, ())]
            label, row = breasts[index, place], labels.breast_rows[index, place]
            if row >= 0 and not images and outcomes.sides[row].sum() == 1:
                used[row] = False
            for view, image in images:
                if exam.refusal or np.isnan(label):
                    yield Dropped(exam.refusal or _why_unlabelled(labels.why_unknown[index]), str(image.path))
                else:
                    extra = (
                        shared
                        | _breast_cells(rows[place])
                        | ({KIND_COLUMN: image.kind} if image.kind else {})
                    )
                    yield Entry(patient, exam.study_uid, image.path, view, int(label), extra)
    for row in np.flatnonzero(~used):
        yield Dropped("no usable image of the breast", outcomes.sheet.row(row).where)


def cmmd(root: Path) -> Iterator[Imported]:
    """Yield CMMD's images. Its sheet lists biopsied breasts, and a patient's other one counts as healthy."""
    return labelled_folder(
        root, find_sheets(root, r"CMMDclinicaldata.*\.(xlsx|csv)")[0], other_breast_negative=True
    )


def _read_exams(root: Path, keep: Collection[Kind]) -> tuple[list[Exam], list[Image]]:
    """Return the exams, and the files that belong to none.

    Headers are read in processes, since parsing them holds the interpreter's lock.
    """
    strays: list[Image] = []
    studies = defaultdict(list)
    paths = list(find_files([root], strays.append))
    with ProcessPoolExecutor(min(core_count(), len(paths) // _FILES_A_TASK + 1)) as processes:
        images = processes.map(_describe, paths, chunksize=_FILES_A_TASK)
        for image in progress(images, "Reading headers", len(paths)):
            studies[image.study_uid].append(image)
    strays += map(as_stray, studies.pop("", []))
    with Loader() as loader:
        return [_assemble(uid, images, keep, loader) for uid, images in studies.items()], strays


def _describe(path: Path) -> Image:
    image = describe(path)
    return image.skip("pixels", MASK_REASON) if not image.reason and is_mask(path) else image


def _assemble(study_uid: str, images: Sequence[Image], keep: Collection[Kind], loader: Loader) -> Exam:
    """Return the exam from its headers, unless different files share a UID: only pixels can settle that."""
    first = {image.sop_uid: image.path for image in images if image.view}
    copies = ((image.path, first[image.sop_uid]) for image in images if image.view)
    if all(_is_same_file(path, other) for path, other in copies):
        return assemble(study_uid, images, keep)
    return prepare(study_uid, images, _SMALL_VIEWS, keep, loader).exam


def _is_same_file(path: Path, other: Path) -> bool:
    """Return whether both are known to hold the same bytes. Files in zips are left to their pixels."""
    return path == other or (path.exists() and other.exists() and filecmp.cmp(path, other, shallow=False))


def _why_skipped(image: Image, keep: Collection[Kind]) -> str:
    if image.cause == "kind" and image.kind and image.kind not in keep:
        return f"{KIND_NAMES[image.kind]}, which `import dicom --keep {image.kind}` would take"
    return image.reason


def _why_unlabelled(why_unknown: str) -> str:
    return "the sheet has no label for the breast" if why_unknown in ("", UNMATCHED) else why_unknown


def _exam_cells(header: Row, rows: Sequence[Row]) -> tuple[str, dict[str, str]]:
    """Return an exam's patient, and the optional cells that all of its images share."""
    cells = {name: header.get(name) for name in IMAGE_COLUMNS if name not in ("patient_id", KIND_COLUMN)}
    for row in rows:
        cells |= {name: row[name] for name in _OF_THE_WHOLE_EXAM if row.get(name)}
        if row.get("split"):
            cells["split"] = row.choice("split", SPLIT_WORDS)
    cells["source"] = _shared_cell(rows, "source")
    # A sheet that found the study by another column knows the patient better than anonymised headers do.
    patient, listed = header.get("patient_id"), _shared_cell(rows, "patient_id")
    if listed and (not patient or loose_id(listed) != loose_id(patient)):
        patient = listed
    return patient or header["study_id"], {name: cell for name, cell in cells.items() if cell}


def _breast_cells(row: Row | None) -> dict[str, str]:
    return (
        {name: cell for name, cell in row.cells.items() if cell and name not in _NOT_CARRIED} if row else {}
    )


def _shared_cell(rows: Sequence[Row], column: str) -> str:
    """Return what one exam's rows say in the column, if anything. Rows that disagree are refused."""
    filled = [row for row in rows if row.get(column)]
    for row in filled:
        if loose_spelling(row[column]) != loose_spelling(filled[0][column]):
            raise FourviewError(
                f"{row.where}: {column} differs from that of the same study in {filled[0].where}"
            )
    return min((row[column] for row in filled), default="")
