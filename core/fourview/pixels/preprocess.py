"""The FV-Net paper's preprocessing: one facing, breast crop, CLAHE, truncated normalisation."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from fourview.errors import UnusableImageError, unreadable
from fourview.pixels import crop, pyramid
from fourview.pixels.display import NO_VOI
from fourview.pixels.fingerprint import fingerprint
from fourview.pixels.orientation import Placement, lies_sideways, settle_flips
from fourview.pixels.plausibility import check_polarity
from fourview.pixels.scaling import fit_view, resize_plainly, sampled_size, scale_grey
from fourview.pixels.settings import Preprocessing
from fourview.pixels.shapes import THUMBNAIL_SIZE
from fourview.pixels.source import Source, open_source
from fourview.pixels.survey import survey
from fourview.types import Array

_DAMAGED = "cannot decode the pixels"
_SMALLEST_SIDE = 64
_COARSEST_SIDE = 1000  # halving further would make the thumbnail depend on the decoder
_USUAL_BREAST_SHARE = 0.4
_ANTI_ALIAS = 0.4  # the blur before sampling, in the view's pixels


@dataclass(frozen=True)
class PreprocessedView:
    """What the model sees, and what was found out on the way."""

    pixels: Array  # in the settings' size, bits and facing
    placement: Placement
    voi: str
    fingerprint: str
    has_implant: bool = False
    doubt: str = ""  # about how it was turned, for the result's notes


def load_picture(path: Path, size: int) -> Array:
    """Return the whole stored image in 8 bits, for people to look at. `size` is its longer side."""
    with unreadable(_DAMAGED):
        source = open_source(path)
        image = source.brightness(max(math.floor(math.log2(max(source.shape) / size)), 0))
    rows, columns = (round(side * size / max(source.shape)) for side in source.shape)
    image = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA)
    if source.voi != NO_VOI:
        return cv2.convertScaleAbs(image, alpha=255)
    return cv2.normalize(image, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def load_view(path: Path, settings: Preprocessing) -> PreprocessedView:
    """Return a file's view, or raise `UnusableImageError` with the reason."""
    with unreadable(_DAMAGED):
        return preprocess(open_source(path), settings)


def preprocess(source: Source, settings: Preprocessing) -> PreprocessedView:
    """Return the breast, cropped, turned and enhanced."""
    if min(source.shape) < _SMALLEST_SIDE or max(source.shape) > 8 * min(source.shape):
        raise UnusableImageError("pixels", f"{source.shape[1]}x{source.shape[0]} is no size for a mammogram")
    wanted = settings.height * settings.width
    is_smooth = settings.resize == "smooth"
    level = _level(_USUAL_BREAST_SHARE * math.prod(source.shape), wanted, source) if is_smooth else 0
    stored = source.brightness(level)
    exposure = fingerprint(source.stored(level) if source.stored else stored)

    transposed = source.orientation.transposed
    image, thumbnail = _with_thumbnail(stored, level, source.shape, transposed)
    found = survey(thumbnail, transposed)
    if lies_sideways(found.breast.facing, thumbnail.shape, source.orientation):
        transposed = not transposed
        image, thumbnail = _with_thumbnail(stored, level, source.shape, transposed)
        found = survey(thumbnail, transposed)
    if source.padding:
        check_polarity(thumbnail, found.breast, source.padding)

    breast = crop.apply_rule(settings.crop, found.breast, thumbnail)
    full_size = source.shape if transposed else source.shape[::-1]
    box = np.multiply(breast.box, np.tile(full_size, 2)) / np.tile(thumbnail.shape[::-1], 2)
    if (finer := _level((box[2] - box[0]) * (box[3] - box[1]), wanted, source)) < level:
        image, level = _transpose_if(transposed, source.brightness(finer)), finer

    size = sampled_size(box, settings)
    view = (
        _sample(image, level, box, size) if is_smooth else resize_plainly(image, box, size, settings.resize)
    )
    if settings.scales_as_paper or (settings.crop == "breast" and settings.normalise != "none"):
        view -= np.float32(breast.background)
        np.clip(view, 0, found.ceiling - breast.background, out=view)
    if settings.scales_as_paper or settings.crop == "breast":
        view *= _sample(breast.mask, 0, np.array(breast.box), size)
    grey = _enhance(view, settings) if settings.scales_as_paper else scale_grey(view, source.white, settings)

    upside_down, mirrored, doubt = settle_flips(source.orientation, breast.facing, transposed)
    (x, y), (right, bottom) = box.round().astype(int).reshape(2, 2).tolist()
    placement = Placement(
        shape=source.shape,
        box=(y, x, bottom - y, right - x) if transposed else (x, y, right - x, bottom - y),
        transposed=transposed,
        upside_down=upside_down,
        mirrored=mirrored,
    )
    pixels = fit_view(placement.flip(grey), settings)
    return PreprocessedView(pixels, placement, source.voi, exposure, found.has_implant, doubt)


def _level(breast_pixels: float, wanted: int, source: Source) -> int:
    """Return how often to halve: never so far that the breast has fewer pixels than the model's input."""
    room = min(math.sqrt(breast_pixels / wanted), max(source.shape) / _COARSEST_SIDE)
    return max(math.floor(math.log2(room)), 0)


def _transpose_if(transposed: bool, image: Array) -> Array:
    return cv2.transpose(image) if transposed else image


def _with_thumbnail(
    stored: Array, level: int, shape: tuple[int, int], transposed: bool
) -> tuple[Array, Array]:
    """Return the image, transposed if need be, and its thumbnail. `shape` is that before any halving."""
    image = _transpose_if(transposed, stored)
    rows, columns = shape[::-1] if transposed else shape
    shrink = THUMBNAIL_SIZE / max(rows, columns)
    more = max(math.floor(math.log2(max(image.shape) / THUMBNAIL_SIZE / 1.5)), 0)
    size = (round(columns * shrink), round(rows * shrink))
    return image, _sample(pyramid.halve(image, more), level + more, np.array([0, 0, columns, rows]), size)


def _sample(image: Array, level: int, box: Array, size: tuple[int, int]) -> Array:
    """Resize a box with fractional edges, given in full-size pixels, from an image halved `level` times."""
    box = (box + (2**level - 1) / 2) / 2**level  # halving keeps the even samples, which shifts the image
    steps = (box[2:] - box[:2]) / size
    sigma_x, sigma_y = np.sqrt(np.maximum((_ANTI_ALIAS * steps) ** 2 - pyramid.variance(level), 0.01))
    x, y = np.maximum(box[:2].astype(int) - 8, 0)
    right, bottom = box[2:].astype(int) + 8
    region = cv2.GaussianBlur(image[y:bottom, x:right], (0, 0), sigma_x, sigmaY=sigma_y)
    mapping = np.column_stack([np.diag(steps), box[:2] - (x, y) + steps / 2 - 0.5])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(region, mapping, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _enhance(view: Array, settings: Preprocessing) -> Array:
    """Return the view in 8 bits, after CLAHE and a stretch between two percentiles."""
    # CLAHE has 256 bins: fill them, whatever the bit depth. A marker or clip may saturate.
    white = float(np.percentile(cv2.resize(view, (128, 128), interpolation=cv2.INTER_AREA), 99.9))
    if white <= 0:
        raise UnusableImageError("pixels", "the image is blank")
    grey = cv2.convertScaleAbs(view, alpha=240 / white)
    if settings.clahe_clip:
        grey = cv2.createCLAHE(settings.clahe_clip, (8, 8)).apply(grey)
    share = np.cumsum(cv2.calcHist([grey], [0], None, [256], [0, 256])) * 100 / grey.size
    low, high = np.interp(settings.percentiles, np.append(0, share), np.arange(257) - 0.5)
    table = np.clip((np.arange(256) - low) * 255 / max(high - low, 1), 0, 255)
    return cv2.LUT(grey, np.rint(table).astype(np.uint8))
