"""From a study's files to an exam whose images are all known to decode."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fourview.dicom.image import Image
from fourview.errors import UnusableImageError
from fourview.exams.exam import Exam, assemble
from fourview.pixels.loader import Loader
from fourview.pixels.preprocess import PreprocessedView
from fourview.pixels.settings import Preprocessing
from fourview.pixels.source import pixel_digest
from fourview.result import Selection, SkippedImage, UsedImage
from fourview.types import Array, Kind, View


@dataclass(frozen=True)
class Prepared:
    exam: Exam
    views: Mapping[Path, PreprocessedView]

    def batch(self, names: Sequence[View]) -> Array:
        """The model's input for these views: (passes, views, height, width)."""
        return np.array([[self.views[image.path].pixels for image in row] for row in self.exam.passes(names)])

    def selection(self, with_paths: bool = True) -> Selection:
        def path(image: Image) -> str | None:
            return image.shown_path if with_paths else None

        def used(image: Image) -> UsedImage:
            view = self.views[image.path]
            return UsedImage(
                sop_uid=image.sop_uid,
                box=view.placement.box,
                view_source=image.view_source,
                voi=view.voi,
                path=path(image),
            )

        exam = self.exam
        return Selection(
            study_uid=exam.study_uid,
            views={name: tuple(map(used, stack)) for name, stack in exam.views.items()},
            skipped=tuple(
                SkippedImage(sop_uid=image.sop_uid, reason=image.reason, cause=image.cause, path=path(image))
                for image in exam.skipped
            ),
            notes=exam.notes + ((exam.refusal,) if exam.refusal else ()),
        )


def prepare(
    study_uid: str,
    images: Sequence[Image],
    settings: Preprocessing,
    accepts: Collection[Kind],
    loader: Loader,
) -> Prepared:
    """An image that fails to decode leaves the exam, which may bring another in."""
    images = _compare_copies(images, loader)
    while True:
        exam = assemble(study_uid, images, accepts)
        futures = {image: loader.view(image.path, settings) for image in exam.images}
        errors = {image: future.exception() for image, future in futures.items()}
        failed = {image: image.failed(e) for image, e in errors.items() if isinstance(e, UnusableImageError)}
        if not failed:
            return Prepared(exam, {image.path: future.result() for image, future in futures.items()})
        images = [failed.get(image, image) for image in images]


def _compare_copies(images: Sequence[Image], loader: Loader) -> list[Image]:
    """Where files share a SOP UID, their pixels tell a corrected header from another image."""
    counts = Counter(image.sop_uid for image in images)
    usable = {image.sop_uid for image in images if image.sop_uid and image.view}
    futures = {
        image: loader.submit(pixel_digest, image.path)
        for image in images
        if counts[image.sop_uid] > 1 and image.sop_uid in usable
    }

    def compared(image: Image) -> Image:
        try:
            return replace(image, pixel_digest=futures[image].result()) if image in futures else image
        except UnusableImageError as error:
            return image if image.reason else image.failed(error)

    return [compared(image) for image in images]
