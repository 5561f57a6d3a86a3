"""Objects that show the same exposure are one image, and the last to arrive says what it is."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from fourview.dicom.image import Image
from fourview.pixels.fingerprint import is_same_picture

_IDENTITY_NAMES = {
    "issuer": "Issuer of Patient ID",
    "name": "patient's name",
    "birth_date": "birth date",
    "sex": "patient's sex",
    "accession": "accession number",
    "study_date": "study date",
}


@dataclass(frozen=True)
class Copies:
    """The objects that are one image."""

    current: Image
    earlier: tuple[Image, ...] = ()  # the newest first

    def corrections(self) -> Iterator[str]:
        """Yield a note for each thing that the current copy has corrected. No note quotes an identifier."""
        now = self.current
        for before in (copy for copy in self.earlier if copy.arrival < now.arrival):
            if before.view != now.view and not before.damage:
                yield f"corrected: an image that was {_label(before)} is now {_label(now)}"
            if before.patient_id != now.patient_id:
                yield "corrected: the Patient ID"
            for field, name in _IDENTITY_NAMES.items():
                if getattr(before.identity, field) != getattr(now.identity, field):
                    yield f"corrected: the {name}"


def group_copies(images: Iterable[Image], rejected: Collection[str]) -> list[Copies]:
    """Group the objects by their fingerprints or, where they have none, by their SOP Instance UIDs."""

    def newest(image: Image) -> tuple[int, bool, str]:
        return -image.arrival, image.sop_uid in rejected, str(image.path)

    ordered = sorted(images, key=newest)
    groups: list[list[Image]] = []
    by_uid: dict[str, list[Image]] = defaultdict(list)
    for image in (image for image in ordered if image.sop_uid and image.fingerprint):
        group = next((group for group in groups if _is_same_exposure(group[0], image)), None)
        if group is None:
            groups.append(group := [])
        group.append(image)
        by_uid.setdefault(image.sop_uid, group)
    for image in (image for image in ordered if not (image.sop_uid and image.fingerprint)):
        group = by_uid[image.sop_uid or str(image.path)]
        if group and _is_damaged_repeat(image, group[0]):
            groups.append([image])
            continue
        if not group:
            groups.append(group)
        group.append(image)
    return [_choose(sorted(group, key=newest), rejected) for group in groups]


def _is_same_exposure(first: Image, second: Image) -> bool:
    if first.view and second.view and first.kind != second.kind:
        return False  # such as a synthesized view, made under the same compression as the real one
    times = {first.exposed_at, second.exposed_at} - {""}
    if first.view == second.view and first.sop_uid != second.sop_uid and len(times) > 1:
        return False  # a retake for which the breast was not moved
    return is_same_picture(first.fingerprint, second.fingerprint)


def _is_damaged_repeat(image: Image, other: Image) -> bool:
    """Return whether it brings nothing but damage, so that it must not replace the sound copy."""
    is_later = image.arrival >= other.arrival
    return bool(image.damage and other.fingerprint) and is_later and _claims(image) == _claims(other)


def _choose(group: list[Image], rejected: Collection[str]) -> Copies:
    """Where the order of arrival is unknown, as in a folder, copies that disagree rule each other out."""
    current, *earlier = group
    rivals = (copy for copy in earlier if copy.arrival == current.arrival and copy.sop_uid not in rejected)
    if any(_claims(copy) != _claims(current) for copy in rivals):
        current = current.skip("label", "copies of this image contradict each other on side, view or patient")
    return Copies(current, tuple(earlier))


def _claims(image: Image) -> tuple[object, ...]:
    patient = image.patient_id, image.identity.issuer, image.identity.birth_date
    return image.view, image.kind, image.displaced, patient


def _label(image: Image) -> str:
    return image.view or f"skipped ({image.reason})"
