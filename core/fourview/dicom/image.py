"""The facts of one object of a study: what its header says, and what decoding it has shown."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from pydicom import uid

from fourview.errors import Cause, UnusableImageError
from fourview.types import Kind, Side, View

_MAMMOGRAPHY_CLASSES = {
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.BreastTomosynthesisImageStorage,
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
}


class Fault(NamedTuple):
    cause: Cause
    reason: str


@dataclass(frozen=True)
class Identity:
    """Whose image it is, besides the Patient ID, and of which order."""

    issuer: str = ""
    name: str = ""
    birth_date: str = ""
    sex: str = ""
    accession: str = ""
    study_date: str = ""


@dataclass(frozen=True)
class Decoded:
    """What the pixels have shown. Like the header's facts, it holds for good."""

    fingerprint: str = ""
    box: tuple[int, int, int, int] = (0, 0, 0, 0)
    voi: str = ""
    fault: Fault | None = None  # why the pixels cannot be used
    has_implant: bool = False
    doubt: str = ""  # about how the image was turned, for the result's notes


@dataclass(frozen=True)
class Image:
    """`view` says where the image belongs, and `reason`, if there is one, why it is not used."""

    path: Path
    study_uid: str = ""
    series_uid: str = ""
    sop_uid: str = ""
    sop_class: str = ""
    modality: str = ""
    patient_id: str = ""
    identity: Identity = Identity()
    age: int | None = None  # Patient's Age, in years
    manufacturer: str = ""
    device_model: str = ""
    view: View | None = None
    view_source: str = ""
    doubt: str = ""  # about the view, for the result's notes
    kind: Kind | None = None
    implant: bool = False
    displaced: bool = False
    tile: bool = False  # one of several partial views that together show a large breast
    part: str = ""  # a tile's section, or what a supplementary view shows, such as "nipple in profile"
    acquired: str = ""  # sorts by time
    exposed_at: str = ""  # the Acquisition Time, as HHMMSS
    instance_number: int = 0
    rejects: tuple[str, ...] = ()  # the SOP UIDs that a rejection note names
    rejects_for_quality: bool = False  # then it condemns their exposures, and not just those objects
    arrival: int = 0  # orders the copies of an image; 0 where the order is unknown
    decoded: Decoded | None = None
    unavailable: Fault | None = None  # why the file cannot be read at present
    cause: Cause = "other"
    reason: str = ""

    @property
    def side(self) -> Side | None:
        return self.view.side if self.view else None

    @property
    def is_mammogram(self) -> bool:
        """Return whether it is an X-ray image of a breast, be it one that can be scored or not."""
        if self.view:
            return True
        return self.cause != "not_mammogram" and (
            self.modality == "MG" or self.sop_class in _MAMMOGRAPHY_CLASSES
        )

    @property
    def is_other_view(self) -> bool:
        """Return whether its header alone keeps it out of the views, as a correction's header may."""
        is_relabelled = self.cause == "not_mammogram" and self.sop_class in _MAMMOGRAPHY_CLASSES
        return is_relabelled or self.cause in ("view", "label")

    @property
    def is_partial(self) -> bool:
        return self.tile or bool(self.part)

    @property
    def fingerprint(self) -> str:
        return self.decoded.fingerprint if self.decoded else ""

    @property
    def has_implant(self) -> bool:
        """Return whether the header names an implant, or the pixels have shown one."""
        return self.implant or (self.decoded is not None and self.decoded.has_implant)

    @property
    def damage(self) -> Fault | None:
        return self.decoded.fault if self.decoded else None

    @property
    def shown_path(self) -> str:
        """Return the path as text for JSON, though a file's name need not be UTF-8."""
        return bytes(self.path).decode(errors="replace")

    def skip(self, cause: Cause, reason: str) -> Self:
        return replace(self, cause=cause, reason=reason)

    def failed(self, error: UnusableImageError) -> Self:
        return self.skip(error.cause, error.reason)
