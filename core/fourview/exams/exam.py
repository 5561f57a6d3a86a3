"""Assemble a study's images into a four-view exam. The order of the input never matters."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from fourview.dicom.image import Image
from fourview.dicom.limits import MAX_IMAGES_PER_VIEW
from fourview.types import Kind, Side, View

_KIND_NAMES = {
    "synthesized": "synthesized 2D image",
    "tomosynthesis": "tomosynthesis image",
    "contrast": "contrast-enhanced image",
}


@dataclass(frozen=True)
class Exam:
    study_uid: str
    views: Mapping[View, tuple[Image, ...]]  # the filled views, newest image first
    skipped: tuple[Image, ...] = ()
    notes: tuple[str, ...] = ()
    refusal: str = ""  # why no breast may be scored, whatever the views

    @property
    def images(self) -> list[Image]:
        return [image for images in self.views.values() for image in images]

    @property
    def complete(self) -> bool:
        """Nothing more is expected: four views, each displaced if the breast has an implant."""
        awaited = any(image.implant and not image.displaced for image in self.images)
        return len(self.views) == len(View) and not awaited and not self.refusal

    def missing(self, side: Side) -> list[View]:
        return [view for view in side.views if view not in self.views]

    def passes(self, views: Iterable[View]) -> list[list[Image]]:
        """Sets of images that together show all tissue: each view's i-th image, or else its newest."""
        stacks = [self.views[view] for view in views]
        count = max(map(len, stacks))
        return [[stack[i] if i < len(stack) else stack[0] for stack in stacks] for i in range(count)]


def assemble(study_uid: str, images: Iterable[Image], accepts: Collection[Kind] = ()) -> Exam:
    current = sorted(_current_copies(images), key=_newest_first, reverse=True)
    rejected = {uid for image in current for uid in image.rejects}
    patients = {
        image.patient_id for image in current if image.sop_uid not in rejected and not image.rejects
    } - {""}
    current = [_screen(image, rejected, accepts) for image in current]
    current, notes = _apply_implant_rule(current, "implant" in accepts)

    views: dict[View, list[Image]] = {view: [] for view in View}
    skipped = []
    for image in current:
        if image.reason or image.view is None:
            skipped.append(image)
        elif len(views[image.view]) == MAX_IMAGES_PER_VIEW:
            skipped.append(image.skip("limit", f"over the limit of {MAX_IMAGES_PER_VIEW} images a view"))
        else:
            views[image.view].append(image)

    digests = defaultdict(set)
    for image in current:
        if image.pixel_digest:
            digests[image.sop_uid].add(image.pixel_digest)
    notes += [
        f"SOP Instance UID {uid} names {len(seen)} different images; all are kept"
        for uid, seen in digests.items()
        if len(seen) > 1
    ]
    notes += sorted({image.doubt for stack in views.values() for image in stack} - {""})
    refusal = f"the study holds {len(patients)} different Patient IDs" if len(patients) > 1 else ""
    filled = {view: tuple(stack) for view, stack in views.items() if stack}
    return Exam(study_uid, filled, tuple(skipped), tuple(notes), refusal)


def _current_copies(images: Iterable[Image]) -> list[Image]:
    """One copy of each instance: the one that arrived last, so that a corrected header wins."""
    copies = defaultdict(list)
    for image in images:
        copies[image.sop_uid or str(image.path), image.pixel_digest].append(image)
    current = []
    for group in copies.values():
        last = max(image.arrival for image in group)
        latest = sorted((image for image in group if image.arrival == last), key=lambda image: image.path)
        claims = {(image.view, image.patient_id, image.kind, image.displaced) for image in latest}
        reason = "copies of this image contradict each other on side, view or patient"
        current.append(latest[0] if len(claims) == 1 else latest[0].skip("label", reason))
    return current


def _newest_first(image: Image) -> tuple[str, int, str, str, str]:
    return image.acquired, image.instance_number, image.sop_uid, image.pixel_digest, str(image.path)


def _screen(image: Image, rejected: set[str], accepts: Collection[Kind]) -> Image:
    if image.sop_uid in rejected:
        return image.skip("rejected", "withdrawn by a rejection note")
    if not image.reason and image.kind and image.kind not in accepts:
        return image.skip("kind", f"{_KIND_NAMES[image.kind]}, which the model does not accept")
    return image


def _apply_implant_rule(images: list[Image], accepted: bool) -> tuple[list[Image], list[str]]:
    usable = [image for image in images if not image.reason]
    sides = {image.side for image in usable if image.implant}
    displaced = {image.view for image in usable if image.displaced}

    def judge(image: Image) -> Image:
        if image.reason or image.displaced or image.side not in sides:
            return image
        if image.view in displaced:
            return image.skip("kind", "implant view; the implant-displaced view is used instead")
        return image if accepted else image.skip("kind", "implant view with no implant-displaced view")

    notes = [f"the {side.word} breast has an implant" for side in Side if side in sides]
    return [judge(image) for image in images], notes
