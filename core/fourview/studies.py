"""Find studies among files, folders and manifests."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fourview.dicom.describe import describe
from fourview.dicom.file import is_dicom
from fourview.errors import FourviewError
from fourview.image import Image
from fourview.manifest import Entry, by_study, read_manifest

MANIFEST_SUFFIXES = (".csv", ".tsv", ".xlsx")


@dataclass(frozen=True)
class Study:
    uid: str
    images: Sequence[Image]


def find_studies(paths: Sequence[Path], pass_over: Callable[[Image], None]) -> Iterator[Study]:
    """`pass_over` hears of each file that belongs to no study."""
    for path in paths:
        if not path.exists():
            raise FourviewError(f"no such file or folder: {path}")
    manifests = [path for path in paths if path.is_file() and path.suffix.lower() in MANIFEST_SUFFIXES]
    for manifest in manifests:
        yield from map(listed_study, by_study(read_manifest(manifest)))

    studies = defaultdict(list)
    for path in walk((path for path in paths if path not in manifests), pass_over):
        image = describe(path)
        if image.study_uid:
            studies[image.study_uid].append(image)
        elif image.reason and image.cause != "label":
            pass_over(image)
        else:
            pass_over(image.skip("unreadable", "no Study Instance UID"))
    yield from (Study(uid, images) for uid, images in studies.items())


def listed_study(entries: Sequence[Entry]) -> Study:
    return Study(entries[0].study_id, [_listed_image(entry) for entry in entries])


def walk(paths: Iterable[Path], pass_over: Callable[[Image], None]) -> Iterator[Path]:
    """Every regular file once, in a fixed order, also through links."""
    seen = set()
    stack = list(paths)[::-1]
    while stack:
        path = stack.pop()
        try:
            status = path.stat()
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            if path.is_dir():
                stack += sorted(path.iterdir(), reverse=True)
            elif path.is_file():
                yield path
        except OSError as error:
            pass_over(Image(path).skip("unreadable", error.strerror or "cannot be opened"))


def _listed_image(entry: Entry) -> Image:
    """The manifest gives identity; a DICOM header can still rule the image out."""
    image = Image(entry.path, view=entry.view, view_source="manifest")
    if not (entry.path.is_file() and os.access(entry.path, os.R_OK)):
        image = image.skip("unreadable", "the file is missing, or may not be read")
    elif is_dicom(entry.path):
        image = describe(entry.path, entry.view)
    return replace(image, study_uid=entry.study_id, patient_id=entry.patient_id)
