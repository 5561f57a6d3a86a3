"""The FV-Net paper's preprocessing: one facing, breast crop, CLAHE, truncated normalisation."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from fourview.errors import UnusableImageError, unreadable
from fourview.pixels import crop, pyramid
from fourview.pixels.fingerprint import fingerprint
from fourview.pixels.plausibility import check_plausible
from fourview.pixels.settings import Preprocessing
from fourview.pixels.source import Source, open_source
from fourview.types import Array, Frozen

_FINDERS = {"breast": crop.find_breast, "otsu": crop.find_breast_by_otsu, "none": crop.whole_image}
_SMALLEST_SIDE = 64
_COARSEST_SIDE = 1000  # halving further would make the thumbnail depend on the decoder
_USUAL_BREAST_SHARE = 0.4
_ANTI_ALIAS = 0.4  # the blur before sampling, in the view's pixels


class Placement(Frozen):
    """Where a view lies in the stored image, and how it was turned: transposed first, then flipped."""

    shape: tuple[int, int]
    box: tuple[int, int, int, int]  # x, y, width, height
    transposed: bool
    upside_down: bool
    mirrored: bool

    def from_stored(self, picture: Array) -> Array:
        return self._flip(picture.swapaxes(0, 1) if self.transposed else picture)

    def to_stored(self, picture: Array) -> Array:
        return self._flip(picture).swapaxes(0, 1) if self.transposed else self._flip(picture)

    def _flip(self, picture: Array) -> Array:
        return picture[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1]


@dataclass(frozen=True)
class PreprocessedView:
    """What the model sees."""

    pixels: Array  # uint8, chest wall on the left
    placement: Placement
    voi: str
    fingerprint: str


def load_picture(path: Path, size: int) -> Array:
    """The whole stored image in 8 bits, for people to look at. `size` is its longer side."""
    with unreadable("cannot decode the pixels"):
        source = open_source(path)
        image = source.brightness(max(math.floor(math.log2(max(source.shape) / size)), 0))
    rows, columns = (round(side * size / max(source.shape)) for side in source.shape)
    image = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA)
    if source.voi != "none":
        return cv2.convertScaleAbs(image, alpha=255)
    return cv2.normalize(image, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def load_view(path: Path, settings: Preprocessing) -> PreprocessedView:
    with unreadable("cannot decode the pixels"):
        return preprocess(open_source(path), settings)


def preprocess(source: Source, settings: Preprocessing) -> PreprocessedView:
    if min(source.shape) < _SMALLEST_SIDE or max(source.shape) > 8 * min(source.shape):
        raise UnusableImageError("pixels", f"{source.shape[1]}x{source.shape[0]} is no size for a mammogram")
    wanted = settings.height * settings.width
    level = _level(_USUAL_BREAST_SHARE * math.prod(source.shape), wanted, source)
    image = _brightness(source, level)

    rows, columns = source.shape[::-1] if source.transposed else source.shape
    thumbnail = _thumbnail(image, level, rows, columns)
    check_plausible(thumbnail.T if source.transposed else thumbnail)
    breast = _FINDERS[settings.crop](thumbnail)
    box = np.multiply(breast.box, np.tile((columns, rows), 2)) / np.tile(thumbnail.shape[::-1], 2)
    if (finer := _level((box[2] - box[0]) * (box[3] - box[1]), wanted, source)) < level:
        image, level = _brightness(source, finer), finer

    size = (settings.width, settings.height)
    view, mask = _sample(image, level, box, size), _sample(breast.mask, 0, np.array(breast.box), size)
    pixels = _enhance(np.maximum(view - np.float32(breast.background), 0) * mask, settings)
    pixels = pixels[:: -1 if source.upside_down else 1, :: -1 if breast.faces_left else 1]

    (x, y), (right, bottom) = box.round().astype(int).reshape(2, 2).tolist()
    stored = (y, x, bottom - y, right - x) if source.transposed else (x, y, right - x, bottom - y)
    turns = {
        "transposed": source.transposed,
        "upside_down": source.upside_down,
        "mirrored": breast.faces_left,
    }
    return PreprocessedView(
        pixels.copy(), Placement(shape=source.shape, box=stored, **turns), source.voi, fingerprint(thumbnail)
    )


def _level(breast_pixels: float, wanted: int, source: Source) -> int:
    """How often to halve: never so far that the breast has fewer pixels than the model's input."""
    room = min(math.sqrt(breast_pixels / wanted), max(source.shape) / _COARSEST_SIDE)
    return max(math.floor(math.log2(room)), 0)


def _brightness(source: Source, level: int) -> Array:
    image = source.brightness(level)
    return cv2.transpose(image) if source.transposed else image


def _thumbnail(image: Array, level: int, rows: int, columns: int) -> Array:
    shrink = crop.THUMBNAIL_SIZE / max(rows, columns)
    more = max(math.floor(math.log2(max(image.shape) / crop.THUMBNAIL_SIZE / 1.5)), 0)
    size = (round(columns * shrink), round(rows * shrink))
    return _sample(pyramid.halve(image, more), level + more, np.array([0, 0, columns, rows]), size)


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
