"""The one result type: printed by `--json`, served by the API, and written into reports."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from fourview.errors import Cause
from fourview.types import CONVENTIONAL, Frozen, Kind, Side, View

RESEARCH_NOTICE = "Research software, not a cleared medical device. Not for diagnosis."
DEMO_NOTICE = "Demo model, trained on synthetic phantoms. Its scores mean nothing for real patients."

Status = Literal["pending", "scored", "partial", "not_scored"]


def _is_none(value: object) -> bool:
    return value is None


class BreastScore(Frozen):
    score: float | None = None
    flagged: bool | None = None
    reason: str | None = None  # why there is no score
    model: str | None = None
    model_version: str | None = None
    runtime: str | None = Field(None, exclude_if=_is_none)  # the library, precision and device that ran it
    logit: float | None = None
    threshold: float | None = None
    percentile: float | None = None
    calibrated: bool = False
    prevalence: float | None = None  # of cancer, in the data that the score was calibrated on
    probability: float | None = Field(
        None, exclude_if=_is_none
    )  # the score, if calibrated on a site's screens


class UsedImage(Frozen):
    sop_uid: str
    box: tuple[int, int, int, int]
    view_source: str
    voi: str
    kind: Kind | Literal["conventional"] = CONVENTIONAL
    path: str | None = Field(None, exclude_if=_is_none)
    preview: str | None = Field(None, exclude_if=_is_none)


class SkippedImage(Frozen):
    sop_uid: str
    reason: str
    cause: Cause
    path: str | None = Field(None, exclude_if=_is_none)


class Selection(Frozen):
    """Which image fills which view; all that is known without a model."""

    study_uid: str
    views: Mapping[View, tuple[UsedImage, ...]] = {}
    skipped: tuple[SkippedImage, ...] = ()
    notes: tuple[str, ...] = ()


class Result(Selection):
    # Only the scoring of files on disk fills these. What the gateway and Triton send has none of them.
    patient_id: str | None = Field(None, exclude_if=_is_none)
    accession: str | None = Field(None, exclude_if=_is_none)
    study_date: str | None = Field(None, exclude_if=_is_none)
    age: int | None = Field(None, exclude_if=_is_none)
    manufacturer: str | None = Field(None, exclude_if=_is_none)
    device_model: str | None = Field(None, exclude_if=_is_none)
    image_kind: str | None = Field(None, exclude_if=_is_none)
    score: float | None = Field(None, exclude_if=_is_none)  # the higher breast's

    status: Status
    revision: int = 1
    breasts: Mapping[Side, BreastScore]
    demo: bool = False
    notices: tuple[str, ...] = (RESEARCH_NOTICE,)
