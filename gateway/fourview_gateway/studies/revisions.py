"""Compare a study's last result with what is known now."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fourview.dicom.image import Fault, Image
from fourview.exams.exam import Exam
from fourview.models.engine import Cards
from fourview.models.parity import drift
from fourview.models.scoring import assemble_for
from fourview.result import Result, Selection, SkippedImage
from fourview.types import Side, View
from fourview_gateway.state.facts import REMOVED

_NOT_SENT_AGAIN = Fault("replaced", "removed by retention, and not sent again")
_LATE = "arrived after retention had removed the study's other images; send the whole study again"


def digest(exam: Exam) -> str:
    """Return a digest of the exam's files and notes. While it stays the same, there is nothing to score."""
    files = [(view, [image.path.name for image in images]) for view, images in exam.views.items()]
    return hashlib.sha256(repr((files, exam.notes, exam.refusal)).encode()).hexdigest()[:32]


def only_selection(result: Selection) -> Selection:
    """Return the selection of a result, without its scores."""
    return Selection(**{name: getattr(result, name) for name in Selection.model_fields})


def current_result(revised: Result, selection: Selection | None) -> Result:
    """Return a revision's result with the objects that were skipped after it was made."""
    return revised.model_copy(update={"skipped": selection.skipped}) if selection else revised


def with_new_objects(selection: Selection, images: Sequence[Image]) -> Selection:
    """Return the selection with the objects that it does not list yet, such as a late dose report."""
    listed = {image.sop_uid for image in selection.skipped}
    listed.update(image.sop_uid for stack in selection.views.values() for image in stack)
    new = {image.sop_uid: _skipped(image) for image in images if image.reason and image.sop_uid not in listed}
    return selection.model_copy(update={"skipped": (*selection.skipped, *new.values())})


def says_the_same(new: Result, old: Result) -> bool:
    """Return whether a reader of the old result would learn nothing from the new one."""

    def summary(result: Result) -> object:
        used = {view: [image.sop_uid for image in images] for view, images in result.views.items()}
        verdicts = [(b.reason, b.flagged, b.model, b.model_version) for b in result.breasts.values()]
        return used, verdicts, result.notes

    logits = np.array([[result.breasts[side].logit or 0 for side in Side] for result in (new, old)])
    return summary(new) == summary(old) and drift(*logits) <= 1


def covers(exam: Exam, result: Result) -> bool:
    """Return whether each view has as many images now as that result saw."""
    return all(len(exam.views.get(view, ())) >= len(used) for view, used in result.views.items())


def without_replaced_files(images: Sequence[Image], old: Result | None, cards: Cards) -> Sequence[Image]:
    """Return the images, so marked that removed ones empty no view if the study has come again whole."""
    if old is None or not any(image.unavailable == REMOVED for image in images):
        return images
    marked = [replace(i, unavailable=_NOT_SENT_AGAIN) if i.unavailable == REMOVED else i for i in images]
    exam = assemble_for(old.study_uid, marked, cards)
    return marked if len(exam.views) == len(View) and covers(exam, old) else images


def outlasts_retention(old: Result, exam: Exam, images: Sequence[Image], cards: Cards) -> Result | None:
    """Return the old result, with today's notes, if it is still true and saw images that are gone now."""
    was_scored = any(breast.score is not None for breast in old.breasts.values())
    if covers(exam, old) or not (was_scored and any(image.unavailable == REMOVED for image in images)):
        return None

    whole = assemble_for(exam.study_uid, [replace(image, unavailable=None) for image in images], cards)
    used = {(view, image.sop_uid) for view, stack in old.views.items() for image in stack}
    names = {
        image: {(image.view, copy.sop_uid) for copy in (image, *whole.earlier_copies.get(image, ()))}
        for image in whole.images
    }
    if whole.refusal or not used <= set().union(*names.values()):
        return None  # an image that it rests on has been withdrawn, or moved to another view
    late = [image.skip("other", _LATE) for image in whole.images if not names[image] & used]
    skipped = tuple(map(_skipped, (*whole.skipped, *late)))
    return old.model_copy(update={"skipped": skipped, "notes": whole.notes})


def _skipped(image: Image) -> SkippedImage:
    return SkippedImage(sop_uid=image.sop_uid, reason=image.reason, cause=image.cause)
