"""One file of a study, described without its pixels."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fourview.errors import Cause, UnusableImageError
from fourview.types import Kind, Side, View


@dataclass(frozen=True)
class Image:
    """Either `view` says where the image belongs, or `reason` says why it has no place."""

    path: Path
    study_uid: str = ""
    series_uid: str = ""
    sop_uid: str = ""
    sop_class: str = ""
    patient_id: str = ""
    view: View | None = None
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
    def side(self) -> Side | None:
        return self.view.side if self.view else None

    @property
    def shown_path(self) -> str:
        """A file's name need not be UTF-8, but JSON must be."""
        return bytes(self.path).decode(errors="replace")

    def skip(self, cause: Cause, reason: str) -> Self:
        return replace(self, cause=cause, reason=reason)

    def failed(self, error: UnusableImageError) -> Self:
        return self.skip(error.cause, error.reason)
