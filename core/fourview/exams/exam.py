"""Assemble a study's images into a four-view exam. The order of the input never matters."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fourview.dicom.image import Image
from fourview.dicom.limits import MAX_IMAGES_PER_VIEW
from fourview.exams.choice import KIND_NAMES, choice_notes, choose_images
from fourview.exams.copies import Copies, group_copies
from fourview.exams.patients import explain_conflict, find_patients
from fourview.result import Selection, SkippedImage, UsedImage
from fourview.types import CONVENTIONAL, Kind, Side, View

MAX_COMPARED = 128  # mammograms of a study whose pixels are compared, corrected copies included


@dataclass(frozen=True)
class Exam:
    study_uid: str
    views: Mapping[View, tuple[Image, ...]]  # the filled views; whole images first, newest first
    skipped: tuple[Image, ...] = ()
    notes: tuple[str, ...] = ()
    refusal: str = ""  # why no breast may be scored, whatever the views
    patients: tuple[Image, ...] = ()  # an image of each; the first says whose study it is
    earlier_copies: Mapping[Image, tuple[Image, ...]] = field(default_factory=dict)  # by the current one

    @property
    def images(self) -> list[Image]:
        return [image for images in self.views.values() for image in images]

    @property
    def complete(self) -> bool:
        """Return whether nothing more is expected: four views, displaced where there is an implant."""
        awaited = any(image.has_implant and not image.displaced for image in self.images)
        return len(self.views) == len(View) and not awaited and not self.refusal

    def missing(self, side: Side) -> list[View]:
        return [view for view in side.views if view not in self.views]

    def kinds(self, sides: Iterable[Side]) -> set[Kind]:
        """Return what a model must accept to score these breasts."""
        kinds: set[Kind] = set()
        for side in sides:
            images = [image for image in self.images if image.side == side]
            kinds.update(image.kind for image in images if image.kind)
            if any(image.has_implant for image in images) and not all(image.displaced for image in images):
                kinds.add("implant")
        return kinds

    def passes(self, views: Iterable[View]) -> list[list[Image]]:
        """Return sets of images that together show all tissue: each view's i-th image, or else its first."""
        stacks = [self.views[view] for view in views]
        count = max(map(len, stacks))
        return [[stack[i] if i < len(stack) else stack[0] for stack in stacks] for i in range(count)]

    def selection(self, with_paths: bool = True) -> Selection:
        """Return the exam as a result shows it."""

        def path(image: Image) -> str | None:
            return image.shown_path if with_paths else None

        views = {
            view: tuple(
                UsedImage(
                    sop_uid=image.sop_uid,
                    box=image.decoded.box,
                    view_source=image.view_source,
                    voi=image.decoded.voi,
                    kind=image.kind or CONVENTIONAL,
                    path=path(image),
                )
                for image in stack
                if image.decoded
            )
            for view, stack in self.views.items()
        }
        skipped = tuple(
            SkippedImage(sop_uid=image.sop_uid, reason=image.reason, cause=image.cause, path=path(image))
            for image in self.skipped
        )
        notes = (*self.notes, self.refusal) if self.refusal else self.notes
        return Selection(study_uid=self.study_uid, views=views, skipped=skipped, notes=notes)


def compared_images(images: Sequence[Image], accepts: Collection[Kind]) -> list[Image]:
    """Return the images whose pixels matter: each may fill a view, or be a correction of one that does."""
    usable = [image for image in images if _may_fill_view(image, accepts)]
    uids, classes = {image.sop_uid for image in usable} - {""}, {image.sop_class for image in usable}

    def may_correct(image: Image) -> bool:
        if image.sop_uid in uids:
            return image.is_mammogram and image.cause != "unreadable"
        return image.is_other_view and image.sop_class in classes and image.arrival > 0  # in a known order

    found = (image for image in images if _may_fill_view(image, accepts) or may_correct(image))
    ordered = sorted(found, key=lambda i: (not i.reason, not i.kind, i.arrival, _age_order(i)), reverse=True)
    return ordered[:MAX_COMPARED]


def assemble(study_uid: str, images: Iterable[Image], accepts: Collection[Kind] = ()) -> Exam:
    images = list(dict.fromkeys(images))
    rejected = {uid for image in images for uid in image.rejects}
    compared = {image.path for image in compared_images(images, accepts)}
    groups = group_copies([_limit(image, compared, accepts) for image in images], rejected)
    groups.sort(key=lambda group: (not group.current.is_partial, _age_order(group.current)), reverse=True)

    current = [_screen(group.current, rejected, accepts) for group in groups]
    current, notes = _apply_implant_rule(current, "implant" in accepts)
    current = _withhold_unavailable(choose_images(current))
    views, skipped = _fill_views(current)
    skipped += [_screen(copy, rejected, accepts) for group in groups for copy in _replaced(group)]

    notes += choice_notes(views)
    notes += _shared_uid_notes(current)
    notes += sorted({image.doubt for stack in views.values() for image in stack} - {""})
    notes += sorted({_turn_note(image) for stack in views.values() for image in stack} - {""})
    notes += sorted({note for group in groups for note in group.corrections()})
    notes += sorted({_loss_note(image) for image in current} - {""})
    patients = _patients(current, compared) or _patients(images, ())
    refusal = explain_conflict(patients)
    if any(image.cause == "temporary" for image in images):  # its header: it might be any view
        refusal = "a file of the study cannot be read at present"
    copies = {group.current: group.earlier for group in groups if group.earlier}
    return Exam(study_uid, views, tuple(skipped), tuple(notes), refusal, tuple(patients), copies)


def _may_fill_view(image: Image, accepts: Collection[Kind]) -> bool:
    return not image.reason and image.kind in (None, *accepts)


def _age_order(image: Image) -> tuple[str, int, str, str, str]:
    return image.acquired, image.instance_number, image.sop_uid, image.fingerprint, str(image.path)


def _limit(image: Image, compared: Collection[Path], accepts: Collection[Kind]) -> Image:
    """Take an image that is past the limit out of the comparison, and out of its view."""
    if image.path in compared:
        return image
    if image.decoded:
        image = replace(image, decoded=None)
    if _may_fill_view(image, accepts):
        return image.skip("limit", f"over the limit of {MAX_COMPARED} mammograms a study")
    return image


def _screen(image: Image, rejected: Collection[str], accepts: Collection[Kind]) -> Image:
    if image.sop_uid in rejected:
        return image.skip("rejected", "withdrawn by a rejection note")
    if image.reason:
        return image
    if image.kind and image.kind not in accepts:
        return image.skip("kind", f"{KIND_NAMES[image.kind]}, which the model does not accept")
    return image.skip(*image.damage) if image.damage else image


def _apply_implant_rule(images: list[Image], accepted: bool) -> tuple[list[Image], list[str]]:
    usable = [image for image in images if not image.reason]
    sides = {image.side for image in usable if image.has_implant}
    displaced = {image.view for image in usable if image.displaced}

    def judge(image: Image) -> Image:
        if image.reason or image.displaced or image.side not in sides:
            return image
        if image.view in displaced:
            return image.skip("kind", "implant view; the implant-displaced view is used instead")
        return image if accepted else image.skip("kind", "implant view with no implant-displaced view")

    notes = [f"the {side.word} breast has an implant" for side in Side if side in sides]
    return [judge(image) for image in images], notes


def _withhold_unavailable(images: list[Image]) -> list[Image]:
    """Leave a view empty while one of its images cannot be read: the lesion might be on that one."""
    missed = (image for image in images if image.unavailable and not image.reason)
    withheld = {image.view for image in missed if not _is_given_up(image)}

    def judge(image: Image) -> Image:
        if image.reason:
            return image
        if image.unavailable:
            return image.skip(*image.unavailable)
        if image.view in withheld:
            return image.skip("other", f"another {image.view} image cannot be read")
        return image

    return [judge(image) for image in images]


def _fill_views(images: list[Image]) -> tuple[dict[View, tuple[Image, ...]], list[Image]]:
    """Return the filled views, and the images that are skipped."""
    views: dict[View, list[Image]] = {view: [] for view in View}
    skipped = []
    for image in images:
        if image.reason or image.view is None:
            skipped.append(image)
        elif len(views[image.view]) == MAX_IMAGES_PER_VIEW:
            skipped.append(image.skip("limit", f"over the limit of {MAX_IMAGES_PER_VIEW} images a view"))
        else:
            views[image.view].append(image)
    return {view: tuple(stack) for view, stack in views.items() if stack}, skipped


def _replaced(group: Copies) -> list[Image]:
    """Return the earlier copies that a PACS knows under UIDs of their own."""
    others = {copy.sop_uid: copy for copy in group.earlier if copy.sop_uid != group.current.sop_uid}
    return [
        copy.skip("replaced", "a copy of the same exposure has taken its place") for copy in others.values()
    ]


def _shared_uid_notes(images: list[Image]) -> list[str]:
    counts = Counter(image.sop_uid for image in images if image.sop_uid and image.fingerprint)
    return [
        f"SOP Instance UID {uid} names {count} different images; all are kept"
        for uid, count in counts.items()
        if count > 1
    ]


def _turn_note(image: Image) -> str:
    return f"an {image.view} image {image.decoded.doubt}" if image.decoded and image.decoded.doubt else ""


def _loss_note(image: Image) -> str:
    """Name the view of an image that would have been scored, had it been sound and at hand."""
    is_lost = image.cause == "unreadable" or (image.cause, image.reason) in (image.damage, image.unavailable)
    is_too_large = image.cause == "limit" and not image.decoded
    if image.view and (is_lost or is_too_large) and not _is_given_up(image):
        return f"an {image.view} image was not scored: {image.reason}"
    if image.is_mammogram and image.cause == "unreadable":
        return f"a mammogram, whose view cannot be told, was not scored: {image.reason}"
    return ""


def _is_given_up(image: Image) -> bool:
    """Return whether its file is gone for good, and other images are to stand in for it."""
    return image.unavailable is not None and image.unavailable.cause == "replaced"


def _can_be_corrected(image: Image) -> bool:
    return not image.damage and (image.decoded is not None or not _is_given_up(image))


def _patients(images: list[Image], compared: Collection[Path]) -> list[Image]:
    """Only an image that a later copy could correct can raise a conflict; others just lend a name."""
    mammograms = [image for image in images if image.is_mammogram]
    kept = [image for image in mammograms if image.cause != "rejected"]
    if deciding := [image for image in kept if image.path in compared and _can_be_corrected(image)]:
        return find_patients(deciding)
    return sorted(kept or mammograms, key=lambda image: (bool(image.patient_id), image.arrival))[-1:]
