"""Find the breast in a thumbnail.

Masks are soft and box edges fractional, so that a slight change in the pixels (another bit depth,
another codec) moves the box only slightly.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from fourview.errors import UnusableImageError
from fourview.pixels.facing import Facing, find_facing
from fourview.pixels.lettering import find_lettering
from fourview.pixels.levels import measure_levels
from fourview.pixels.settings import CropRule
from fourview.pixels.shapes import disc, grow, largest_region, smooth
from fourview.types import Array

_BORDER_HEIGHT, _BORDER_WIDTH = 25, 13  # anything thinner is a film border, a scratch or lettering
_REGROWTH = 6  # gives back the nipple and the tapering ends
_MARGIN = 4
_RAMP = 3.0  # the mask rises from 0 to 1 as the level above the background grows by this factor
_SMALLEST_BREAST = 0.01  # of the image
_LINK_LEVELS = np.arange(0.01, 1, 0.125)
_WIDEST_FOLD = 12
_NARROWEST_AXILLA = 40


@dataclass(frozen=True)
class Breast:
    """The breast in a thumbnail."""

    box: tuple[float, float, float, float]  # left, top, right, bottom
    mask: Array  # 1 on the breast, 0 on what is to be blanked
    core: Array  # as `mask`, but only the solid part, with no margin
    background: float
    facing: Facing


def find_breast(thumbnail: Array) -> Breast:
    """Return the largest solid region above the background, with its axilla and without lettering."""
    image = smooth(thumbnail)
    background, threshold, span = measure_levels(image)
    relative = (image - background) / span
    tissue = _tissue(image, background, threshold)
    core = _core(tissue)
    facing = find_facing(core, relative)
    mask = _mask(core, tissue)

    lettering = find_lettering(facing.mirror(relative), facing.mirror(core), facing.mirror(mask))
    if lettering.any():
        blanked = facing.mirror(lettering)
        tissue[blanked] = 0
        core = _core(tissue)
        facing = find_facing(core, relative)
        mask = np.where(blanked, np.float32(0), _mask(core, tissue))
    axilla = _parted_axilla(facing.mirror(tissue), facing.mirror(core), facing.mirror(mask))
    if axilla.any():
        mask = np.maximum(mask, facing.mirror(axilla))

    (left, right), (top, bottom) = _extent(mask.max(axis=0)), _extent(mask.max(axis=1))
    return Breast((left, top, right, bottom), mask, core, background, facing)


def apply_rule(rule: CropRule, breast: Breast, thumbnail: Array) -> Breast:
    """Return the breast as the rule crops it. The rules "otsu" and "none" blank nothing."""
    if rule == "breast":
        return breast
    box = _otsu_box(thumbnail) if rule == "otsu" else (0, 0, thumbnail.shape[1], thumbnail.shape[0])
    return replace(breast, box=box, mask=np.ones_like(thumbnail), background=float(thumbnail.min()))


def _otsu_box(thumbnail: Array) -> tuple[int, int, int, int]:
    """Return the FV-Net paper's crop: the box of the largest contour above Otsu's threshold."""
    grey = (255 * (smooth(thumbnail) - thumbnail.min()) / np.ptp(thumbnail)).astype(np.uint8)
    _, binary = cv2.threshold(grey, 0, 1, cv2.THRESH_OTSU)
    x, y, width, height = cv2.boundingRect(largest_region(binary))
    return x, y, x + width, y + height


def _tissue(image: Array, background: float, threshold: float) -> Array:
    """Return a soft mask of everything above the background."""
    excess = np.maximum((image - background) / (threshold - background), _RAMP**-0.5)
    tissue: Array = np.minimum(0.5 + np.log(excess) / np.float32(np.log(_RAMP)), 1)
    return tissue


def _core(tissue: Array) -> Array:
    """Return a soft mask of the largest solid region."""
    # Closing bridges the strands of tissue where fat is as dark as the background.
    solid = cv2.morphologyEx(tissue, cv2.MORPH_CLOSE, disc(1))
    for size in ((_BORDER_HEIGHT, 1), (1, _BORDER_WIDTH), (_BORDER_WIDTH, _BORDER_WIDTH)):
        solid = _opened(solid, size)
    if (solid > 0.5).mean() < _SMALLEST_BREAST:
        raise UnusableImageError("pixels", "no breast found in the image")
    # What hangs on the breast by a faint link stays as faint as that link.
    linked = sum(largest_region(solid > level) for level in _LINK_LEVELS)
    core: Array = np.minimum(solid, np.divide(linked, len(_LINK_LEVELS), dtype=np.float32))
    return core


def _mask(core: Array, tissue: Array) -> Array:
    """Return the core with its thin parts and a margin. Dark fat inside the breast is breast."""
    mask = cv2.dilate(np.minimum(cv2.dilate(core, disc(_REGROWTH)), tissue), disc(_MARGIN))
    filled: Array = np.maximum(mask, largest_region(mask >= 1))
    return filled


def _parted_axilla(tissue: Array, core: Array, mask: Array) -> Array:
    """Return the tissue on the chest wall that only a dark skin fold parts from the breast.

    The chest wall is on the left. A film border or a label reaches further from it than an axilla does.
    """
    axilla = np.zeros(mask.shape, bool)
    left_out = _opened(((tissue > 0.9) & (mask < 0.9)).view(np.uint8), (_BORDER_WIDTH, _BORDER_WIDTH))
    if not left_out.any():
        return axilla
    body = core > 0.6
    wall, _, depth, _ = cv2.boundingRect(body.view(np.uint8))
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats(left_out)
    for number, (x, _, width, _, _) in enumerate(boxes[1:], 1):
        if x <= wall + _REGROWTH and _NARROWEST_AXILLA <= width < 0.7 * depth:
            reach = grow(pieces == number, _WIDEST_FOLD)
            if (reach & body).any():
                fold = reach & grow(body, _WIDEST_FOLD)
                axilla |= fold | grow(pieces == number, _REGROWTH + _MARGIN)
    return axilla


def _opened(mask: Array, size: tuple[int, int]) -> Array:
    """Return the mask without the parts into which a rectangle of this size does not fit."""
    kernel = np.ones(size, np.uint8)
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))


def _extent(profile: Array) -> tuple[float, float]:
    """Return where a profile that is 1 in the middle and fades to 0 starts and ends."""
    inside = int(profile.argmax())
    return inside - float(profile[:inside].sum()), inside + float(profile[inside:].sum())
