"""One file of a study, described without its pixels."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from fourview.errors import Cause, UnusableImageError

Side = Literal["L", "R"]
Projection = Literal["CC", "MLO"]
Kind = Literal["synthesized", "tomosynthesis", "contrast", "implant"]  # used only if a card accepts it

SIDES: tuple[Side, ...] = ("L", "R")
SIDE_NAMES = {"L": "left", "R": "right"}
VIEWS_OF: dict[Side, tuple[str, ...]] = {"L": ("LCC", "LMLO"), "R": ("RCC", "RMLO")}
VIEWS = VIEWS_OF["L"] + VIEWS_OF["R"]


@dataclass(frozen=True)
class Image:
    """Either `view` says where the image belongs, or `reason` says why it has no place."""

    path: Path
    study_uid: str = ""
    series_uid: str = ""
    sop_uid: str = ""
    sop_class: str = ""
    patient_id: str = ""
    view: str = ""
    view_source: str = ""
    doubt: str = ""  # about the view, for the result's notes
    kind: Kind | None = None
    implant: bool = False
    displaced: bool = False
    acquired: str = ""  # sorts by time
    instance_number: int = 0
    rejects: tuple[str, ...] = ()  # the SOP UIDs that a rejection note names
    arrival: int = 0  # orders copies of one instance; 0 where the order is unknown
    pixel_digest: str = ""  # set only where two files share a SOP UID
    cause: Cause = "other"
    reason: str = ""

    @property
    def shown_path(self) -> str:
        """A file's name need not be UTF-8, but JSON must be."""
        return bytes(self.path).decode(errors="replace")

    def skip(self, cause: Cause, reason: str) -> Self:
        return replace(self, cause=cause, reason=reason)

    def failed(self, error: UnusableImageError) -> Self:
        return self.skip(error.cause, error.reason)
