"""The few types that every package shares."""

from enum import StrEnum
from typing import Any, Final, Literal

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Array = NDArray[Any]
Kind = Literal["synthesized", "tomosynthesis", "contrast", "implant"]  # used only if a card accepts it
CONVENTIONAL: Final = "conventional"  # what results and manifests call a real 2D image, which has no `Kind`


class Frozen(BaseModel):
    """A validated, immutable record that refuses unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=(), allow_inf_nan=False)


class Side(StrEnum):
    """A breast, by its DICOM laterality."""

    L = "L"
    R = "R"

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def word(self) -> str:
        return "left" if self is Side.L else "right"

    @property
    def views(self) -> tuple["View", "View"]:
        return View(f"{self}CC"), View(f"{self}MLO")


class View(StrEnum):
    """One of the four standard views of a screening exam, in the order that models take them."""

    LCC = "LCC"
    LMLO = "LMLO"
    RCC = "RCC"
    RMLO = "RMLO"

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def side(self) -> Side:
        return Side(self[0])

    @property
    def projection(self) -> str:
        """Return "CC" or "MLO"."""
        return self[1:]
