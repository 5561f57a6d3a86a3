"""Objects that show the same exposure are one image, and the last to arrive says what it is."""

from collections.abc import Collection, Iterator, Sequence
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
            if before.view != now.view and before.cause != "unreadable":
                yield f"corrected: an image that was {_label(before)} is now {_label(now)}"
            if not (before.is_mammogram and now.is_mammogram):
                continue
            if before.patient_id != now.patient_id:
                yield "corrected: the Patient ID"
            for field, name in _IDENTITY_NAMES.items():
                if getattr(before.identity, field) != getattr(now.identity, field):
                    yield f"corrected: the {name}"


def group_copies(images: Sequence[Image], rejected: Collection[str]) -> list[Copies]:
    """Group the objects by their fingerprints or, where they have none, by their SOP Instance UIDs."""
    # A copy rejected as mislabelled counts for nothing. One rejected for its quality has the last word.
    void = set(rejected) - {uid for note in images if note.rejects_for_quality for uid in note.rejects}

    def precedence(image: Image) -> tuple[bool, int, bool, str]:
        return image.sop_uid in void, -image.arrival, image.sop_uid in rejected, str(image.path)

    ordered = sorted(images, key=precedence)
    groups: dict[Image, list[Image]] = {}  # by their first image
    first_by_uid: dict[str, Image] = {}
    for image in (image for image in ordered if image.sop_uid and image.fingerprint):
        first = next((group[0] for group in groups.values() if _is_same_exposure(group[0], image)), image)
        groups.setdefault(first, []).append(image)
        first_by_uid.setdefault(image.sop_uid, first)
    for image in (image for image in ordered if not (image.sop_uid and image.fingerprint)):
        first = first_by_uid.setdefault(image.sop_uid or str(image.path), image)
        groups.setdefault(image if _is_damaged_repeat(image, first) else first, []).append(image)
    return [_choose(sorted(group, key=precedence), rejected) for group in groups.values()]


def _is_same_exposure(first: Image, second: Image) -> bool:
    if first.view and second.view:
        is_other_object = first.kind != second.kind  # a synthesized view looks much like the real one
    else:
        is_other_object = first.sop_class != second.sop_class  # so does a workstation's capture of it
    times = {first.exposed_at, second.exposed_at} - {""}
    is_retake = len(times) > 1 and first.sop_uid != second.sop_uid and _claims(first) == _claims(second)
    return not (is_other_object or is_retake) and is_same_picture(first.fingerprint, second.fingerprint)


def _is_damaged_repeat(image: Image, other: Image) -> bool:
    """Return whether it brings nothing but damage, so that it must not replace the sound copy."""
    is_damaged = bool(image.damage) or image.cause == "unreadable"
    corrects = image.view is not None and _claims(image) != _claims(other)
    return is_damaged and bool(other.fingerprint) and image.arrival >= other.arrival and not corrects


def _choose(group: list[Image], rejected: Collection[str]) -> Copies:
    """Where the order of arrival is unknown, as in a folder, copies that disagree rule each other out."""
    current = group[0]
    valid = [copy for copy in group if copy.sop_uid not in rejected]
    if any(copy.arrival == current.arrival and _claims(copy) != _claims(current) for copy in valid):
        reason = "copies of this image contradict each other on side, view or patient"
        return Copies(current.skip("label", reason), tuple(group[1:]))
    if current.unavailable and current.fingerprint and current in valid:  # an equal copy will do instead
        equal = (c for c in valid if (_claims(c), c.identity) == (_claims(current), current.identity))
        current = next((copy for copy in equal if copy.fingerprint and not copy.unavailable), current)
    return Copies(current, tuple(copy for copy in group if copy is not current))


def _claims(image: Image) -> tuple[object, ...]:
    patient = image.patient_id, image.identity.issuer, image.identity.birth_date
    return image.view, image.kind, image.displaced, patient


def _label(image: Image) -> str:
    return image.view or f"skipped ({image.reason})"
