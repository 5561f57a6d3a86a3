"""From a study's files to an exam whose images are all known to decode."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fourview.dicom.image import Decoded, Fault, Image
from fourview.errors import UnusableImageError
from fourview.exams.exam import Exam, assemble, compared_images
from fourview.pixels.fingerprint import read_fingerprint
from fourview.pixels.loader import Loader
from fourview.pixels.preprocess import PreprocessedView
from fourview.pixels.scaling import model_input
from fourview.pixels.settings import Preprocessing
from fourview.result import Selection
from fourview.types import Array, Kind, View


@dataclass(frozen=True)
class Prepared:
    exam: Exam
    views: Mapping[Path, PreprocessedView]
    settings: Preprocessing  # with which the views were made
    images: Sequence[Image] = ()  # all of the study's, with what decoding has shown

    def batch(self, names: Sequence[View]) -> Array:
        """Return the model's input for these views: (passes, views, height, width)."""
        rows = self.exam.passes(names)
        return model_input(np.array([[self.views[image.path].pixels for image in row] for row in rows]))

    def selection(self, with_paths: bool = True) -> Selection:
        return self.exam.selection(with_paths)


def prepare(
    study_uid: str,
    images: Sequence[Image],
    settings: Preprocessing,
    accepts: Collection[Kind],
    loader: Loader,
) -> Prepared:
    """Decode and assemble the images. One that is damaged leaves the exam, which may bring another in."""
    views: dict[Path, PreprocessedView] = {}
    wanted = undecoded(images, accepts)
    while True:
        images, loaded = decode_images(images, wanted, settings, loader)
        views |= loaded
        exam = assemble(study_uid, images, accepts)
        if not (wanted := [image for image in exam.images if image.path not in views]):
            return Prepared(exam, {image.path: views[image.path] for image in exam.images}, settings, images)


def undecoded(images: Sequence[Image], accepts: Collection[Kind]) -> list[Image]:
    """Return the images that must be decoded before the exam can be assembled."""
    return [image for image in compared_images(images, accepts) if not (image.decoded or image.unavailable)]


def decode_images(
    images: Sequence[Image], wanted: Sequence[Image], settings: Preprocessing, loader: Loader
) -> tuple[list[Image], dict[Path, PreprocessedView]]:
    """Decode the wanted images. Return all the images with what that has shown, and the views."""
    futures: dict[Path, Future[PreprocessedView] | Future[str]] = {
        image.path: loader.submit(read_fingerprint, image.path)
        if image.reason
        else loader.view(image.path, settings)
        for image in wanted
    }
    views: dict[Path, PreprocessedView] = {}

    def learn(image: Image) -> Image:
        try:
            found = futures[image.path].result()
        except UnusableImageError as error:
            fault = Fault(error.cause, error.reason)
            if error.cause == "temporary":
                return replace(image, unavailable=fault)
            return replace(image, decoded=Decoded(fault=fault))
        if isinstance(found, str):
            return replace(image, decoded=Decoded(found))
        views[image.path] = found
        decoded = Decoded(
            found.fingerprint,
            found.placement.box,
            found.voi,
            has_implant=found.has_implant,
            doubt=found.doubt,
        )
        return replace(image, decoded=decoded)

    return [learn(image) if image.path in futures else image for image in images], views
