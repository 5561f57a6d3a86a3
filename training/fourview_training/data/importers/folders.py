"""Import DICOM folders: side and view come from the headers, and labels from a sheet of breasts."""

import filecmp
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from fourview.data.manifest import KIND_COLUMN, LABEL_WORDS, SIDE_WORDS, SPLIT_WORDS, Entry
from fourview.data.sheets import Row, loose_spelling, read_sheet
from fourview.data.studies import as_stray, find_files
from fourview.dicom.describe import describe
from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.exams.choice import KIND_NAMES
from fourview.exams.exam import Exam, assemble
from fourview.exams.preparation import prepare
from fourview.pixels.loader import Loader
from fourview.pixels.settings import Preprocessing
from fourview.system.progress import progress
from fourview.system.workload import core_count
from fourview.types import Kind, Side, View
from fourview_training.data.importers.common import Imported, find_sheets
from fourview_training.data.importers.files import MASK_REASON, Dropped, is_mask

_FILES_A_TASK = 64
_SMALL_VIEWS = Preprocessing(height=64, width=64)
_KEYS = ("patient_id", "study_id", "accession")
_ALIASES = {
    alias: name
    for name, aliases in {
        "patient_id": ("patient", "patientid", "mrn", "id1"),
        "study_id": ("study", "study_uid", "studyinstanceuid", "study_instance_uid"),
        "accession": ("accession_number", "accessionnumber"),
        "laterality": ("side", "breast", "leftright"),
        "label": ("cancer", "classification"),
    }.items()
    for alias in aliases
}
_LABELS = LABEL_WORDS | {"malignant": 1, "positive": 1, "benign": 0, "normal": 0, "negative": 0}
_CARRIED = ("density", "finding", "pathology", "site", "machine")


def labelled_folder(
    root: Path, sheet: Path, unlisted_is_negative: bool = False, keep: Collection[Kind] = ()
) -> Iterator[Imported]:
    """Yield each usable image with its breast's label, and each image or row that is dropped."""
    rows = read_sheet(sheet, ("laterality", "label"), _ALIASES)
    key = next((name for name in _KEYS[::-1] if rows and name in rows[0].cells), None)
    if key is None:
        raise FourviewError(f"{sheet} needs rows, and one of the columns {', '.join(_KEYS)}")
    labels = _by_breast(rows, key)

    exams, strays = _read_exams(root, keep)
    skipped = strays + [image for exam in exams for image in exam.skipped]
    yield from (Dropped(_why_skipped(image, keep), str(image.path)) for image in skipped)
    header_ids = {image: _header_id(image, key) for exam in exams for image in exam.images}
    listed = _match_ids({name for name, _ in labels}, set(header_ids.values()), sheet)
    studies = defaultdict(set)
    for image, name in header_ids.items():
        studies[name].add(image.study_uid)

    used = set()
    for exam in exams:
        labelled = []
        for view, image in ((view, image) for view, images in exam.views.items() for image in images):
            breast = (listed.get(header_ids[image], ""), view.side)
            row = labels.get(breast)
            used.add(breast)
            if exam.refusal:
                yield Dropped(exam.refusal, str(image.path))
            elif not row and not (unlisted_is_negative and breast[0]):
                yield Dropped("the sheet has no label for the breast", str(image.path))
            elif key == "patient_id" and len(studies[header_ids[image]]) > 1:
                yield Dropped(
                    "the patient has several studies; add a study_id or accession column", str(image.path)
                )
            else:
                labelled.append((image, view, row))
        yield from _exam_entries(labelled, key)
    yield from (
        Dropped("no usable image of the breast", row.where) for b, row in labels.items() if b not in used
    )


def cmmd(root: Path) -> Iterator[Imported]:
    """Yield CMMD's images. Its sheet lists biopsied breasts, and a patient's other one counts as healthy."""
    return labelled_folder(
        root, find_sheets(root, r"CMMDclinicaldata.*\.(xlsx|csv)")[0], unlisted_is_negative=True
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


def _by_breast(rows: Sequence[Row], key: str) -> dict[tuple[str, Side], Row]:
    labels: dict[tuple[str, Side], Row] = {}
    for row in rows:
        first = labels.setdefault((row[key], row.choice("laterality", SIDE_WORDS)), row)
        if first.choice("label", _LABELS) != row.choice("label", _LABELS):
            raise FourviewError(
                f"{row.where}: the label differs from that of the same breast in {first.where}"
            )
    return labels


def _header_id(image: Image, key: str) -> str:
    """Return the ID in the image's header that matches the sheet's `key` column."""
    if key == "accession":
        return image.identity.accession
    return image.patient_id if key == "patient_id" else image.study_uid


def _match_ids(in_sheet: set[str], in_headers: set[str], sheet: Path) -> dict[str, str]:
    """Return each header's ID as the sheet spells it, which may lack leading zeros or differ in case."""
    alike = defaultdict(list)
    for name in in_headers:
        alike[name.lstrip("0").casefold()].append(name)
    matched = {name: name for name in in_sheet & in_headers}
    for name in sorted(in_sheet - in_headers):
        candidates = alike[name.lstrip("0").casefold()]
        if len(candidates) > 1 or any(candidate in matched for candidate in candidates):
            raise FourviewError(f"{sheet}: the ID {name} is ambiguous; spell it as in {sorted(candidates)}")
        matched |= dict.fromkeys(candidates, name)
    return matched


def _exam_entries(images: Sequence[tuple[Image, View, Row | None]], key: str) -> Iterator[Entry]:
    """Yield an entry for each of one exam's images, all with the same patient and source."""
    rows = [row for _, _, row in images if row]
    source = _shared_cell(rows, "source")
    # Where the sheet finds studies by another column, it knows the patient better than anonymised headers.
    patient = _shared_cell(rows, "patient_id") if key != "patient_id" else ""
    for image, view, row in images:
        extra = {name: row[name] for name in _CARRIED if row and row.get(name)}
        if image.kind:
            extra[KIND_COLUMN] = image.kind
        if source:
            extra["source"] = source
        if row and row.get("split"):
            extra["split"] = row.choice("split", SPLIT_WORDS)
        label = row.choice("label", _LABELS) if row else 0
        yield Entry(
            patient or image.patient_id or image.study_uid, image.study_uid, image.path, view, label, extra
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
