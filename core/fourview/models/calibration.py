"""What a card records of a calibration on a site's own outcomes. It holds no patient data."""

from collections.abc import Mapping
from datetime import date

from pydantic import Field

from fourview.evaluation.metrics import Aim, Estimate
from fourview.types import Array, Frozen


class Scaling(Frozen):
    """A scaling turns the logit of the weights as they were added into a version's own."""

    slope: float = Field(1.0, gt=0)
    intercept: float = 0.0

    def apply(self, logits: Array) -> Array:
        return self.slope * logits + self.intercept

    def undo(self, logits: Array) -> Array:
        return (logits - self.intercept) / self.slope


class DataFile(Frozen):
    name: str
    sha256: str


class CalibrationData(Frozen):
    scores: DataFile
    outcomes: DataFile
    labelling: str  # how the labels were made, in words
    first_month: str | None
    last_month: str | None
    patients: int
    exams: int
    cancers: int  # among the exams


class Calibration(Frozen):
    made_on: date
    from_version: str
    weights_version: str  # the version that brought the weights
    weights_hash: str  # that version's
    scaling: Scaling  # which the graph applies itself
    aim: Aim
    share: float
    gives_probability: bool
    data: CalibrationData
    cross_fitted: Mapping[str, Estimate]  # per exam
