"""Turn an image as a model sees it: chest wall on the left; head, or the breast's outer side, on top."""

from dataclasses import dataclass

from pydicom import Dataset

from fourview.dicom.file import text
from fourview.dicom.view_and_side import read_side
from fourview.pixels.facing import Facing
from fourview.types import Array, Frozen, Side

# How much longer than its sides the top or bottom edge of a breast's outline must be, for it to lie sideways.
_PERHAPS_SIDEWAYS = 1.1
_SIDEWAYS_IF_LIKELY = 1.2
_SIDEWAYS_BEYOND_DOUBT = 1.7


@dataclass(frozen=True)
class Orientation:
    """How a header says that the stored image lies. The flips apply after the transposition."""

    transposed: bool = False
    upside_down: bool = False
    faces_left: bool | None = None
    side: Side | None = None
    lacks_side: bool = False  # the top of a CC view is named, but only the side would say if it is the outer


class Placement(Frozen):
    """Where a view lies in the stored image, and how it was turned: transposed first, then flipped."""

    shape: tuple[int, int]
    box: tuple[int, int, int, int]  # x, y, width, height
    transposed: bool
    upside_down: bool
    mirrored: bool

    def from_stored(self, picture: Array) -> Array:
        """Return a picture of the stored image, turned as the view is."""
        return self.flip(picture.swapaxes(0, 1) if self.transposed else picture)

    def to_stored(self, picture: Array) -> Array:
        """Return a picture of the view, turned as the stored image is."""
        return self.flip(picture).swapaxes(0, 1) if self.transposed else self.flip(picture)

    def flip(self, picture: Array) -> Array:
        """Return the picture with the two flips made, or undone."""
        return picture[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1]


def read_orientation(header: Dataset) -> Orientation:
    """Return what Patient Orientation says. It names the directions of the rows and of the columns."""
    side = read_side(header)
    directions = text(header, "PatientOrientation").upper().split("\\")
    if len(directions) != 2:
        return Orientation(side=side)
    across, down = directions
    transposed = down.startswith(("A", "P")) and not across.startswith(("A", "P"))
    if transposed:
        across, down = down, across
    faces_left = {"A": False, "P": True}.get(across[:1])
    lacks_side = down in ("L", "R") and side is None
    return Orientation(transposed, "H" in down or down == side, faces_left, side, lacks_side)


def lies_sideways(facing: Facing, shape: tuple[int, ...], stated: Orientation) -> bool:
    """Return whether the chest wall runs along the top or the bottom, once turned as the header states."""
    is_likely = shape[1] > 1.1 * shape[0] and stated.faces_left is None  # mammograms are taller than wide
    return facing.sidewaysness > (_SIDEWAYS_IF_LIKELY if is_likely else _SIDEWAYS_BEYOND_DOUBT)


def settle_flips(stated: Orientation, facing: Facing, transposed: bool) -> tuple[bool, bool, str]:
    """Return whether to flip top and bottom, whether to mirror, and what is in doubt.

    A clear outline outweighs the header, which often stays as it was when an image is mirrored or turned.
    """
    if transposed and not stated.transposed:
        # It was rotated, presumably, from the usual hanging, in which only a right breast points left.
        upside_down = facing.left == (stated.side is Side.R)
        return upside_down, facing.left, "lay sideways and was turned; it may be upside down"
    if stated.transposed and not transposed:
        return False, facing.left, "does not lie as its Patient Orientation says; it may be upside down"
    if stated.faces_left is not None:
        doubt = "may be upside down: its header does not name the side" if stated.lacks_side else ""
        return stated.upside_down, facing.left if facing.is_clear else stated.faces_left, doubt
    if facing.is_clear and facing.sidewaysness < _PERHAPS_SIDEWAYS:
        return stated.upside_down, facing.left, ""
    return stated.upside_down, facing.left, "may face the wrong way: its outline does not show the chest wall"
