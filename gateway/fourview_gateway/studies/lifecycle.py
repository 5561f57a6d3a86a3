"""The rules for revisions, as pure functions."""

import hashlib

import numpy as np

from fourview.exams.exam import Exam
from fourview.models.parity import drift
from fourview.models.scoring import unscored
from fourview.result import Result, Selection, SkippedImage
from fourview.types import Side
from fourview_gateway.state.images import REMOVED

LATE = "arrived after retention had removed the study's other images; send the whole study again"


def basis(exam: Exam) -> str:
    """While this stays the same, there is nothing new to score."""
    files = [(view, [image.path.name for image in images]) for view, images in exam.views.items()]
    return hashlib.sha256(repr((files, exam.notes, exam.refusal)).encode()).hexdigest()[:32]


def pending(selection: Selection, revision: int, demo: bool = False) -> Result:
    waiting = unscored(selection, "waiting for images or for the model", demo)
    return waiting.model_copy(update={"status": "pending", "revision": revision})


def withdrawn(result: Result) -> Result:
    selection = Selection(**{name: getattr(result, name) for name in Selection.model_fields})
    return pending(selection, result.revision, result.demo)


def says_the_same(new: Result, old: Result) -> bool:
    """Whether a reader of the old result would learn nothing from the new one."""

    def gist(result: Result) -> object:
        used = {view: [image.sop_uid for image in images] for view, images in result.views.items()}
        verdicts = [(b.reason, b.flagged, b.model, b.model_version) for b in result.breasts.values()]
        return used, verdicts, result.notes

    logits = np.array([[result.breasts[side].logit or 0 for side in Side] for result in (new, old)])
    return gist(new) == gist(old) and drift(*logits) <= 1


def outranks(old: Result, exam: Exam) -> bool:
    """Whether the old result must stand because retention has left the exam with less than it saw."""
    used = {image.sop_uid for images in old.views.values() for image in images}
    if exam.refusal or any(image.sop_uid in used and image.reason != REMOVED for image in exam.skipped):
        return False  # something that it rests on has been withdrawn or corrected
    removed = any(image.sop_uid in used for image in exam.skipped)
    return removed and any(len(exam.views.get(view, ())) < len(images) for view, images in old.views.items())


def with_late_images(old: Result, exam: Exam) -> Result:
    known = {image.sop_uid for images in old.views.values() for image in images} | {
        i.sop_uid for i in old.skipped
    }
    late = [image if image.reason else image.skip("other", LATE) for image in (*exam.images, *exam.skipped)]
    added = [
        SkippedImage(sop_uid=i.sop_uid, reason=i.reason, cause=i.cause)
        for i in late
        if i.sop_uid not in known
    ]
    return old.model_copy(update={"skipped": (*old.skipped, *added)})
