"""Other ways than the FV-Net paper's to scale a view's grey levels and fit it to a model's input."""

import cv2
import numpy as np

from fourview.errors import UnusableImageError
from fourview.pixels.settings import Preprocessing
from fourview.types import Array

_INTERPOLATIONS = {"area": cv2.INTER_AREA, "linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}


def sampled_size(box: Array, settings: Preprocessing) -> tuple[int, int]:
    """Return the width and height to which the box is resized, before any padding."""
    size = np.array([settings.width, settings.height])
    if settings.fit == "pad":
        sides = box[2:] - box[:2]
        size = np.maximum(np.rint(sides * (size / sides).min()), 1)
    return int(size[0]), int(size[1])


def resize_plainly(image: Array, box: Array, size: tuple[int, int], interpolation: str) -> Array:
    """Return the box of a full-size image, resized by one call of OpenCV as most published code does."""
    x, y, right, bottom = box.round().astype(int)
    return cv2.resize(image[y:bottom, x:right], size, interpolation=_INTERPOLATIONS[interpolation])


def scale_grey(view: Array, white: float, settings: Preprocessing) -> Array:
    """Return a view, whose window runs from 0 to `white`, in the settings' bits.

    A view that is to be standardised gets the widest range here; the model's graph does the rest.
    """
    darkest, brightest, *_ = cv2.minMaxLoc(view)
    if brightest <= darkest:
        raise UnusableImageError("pixels", "the image is blank")
    low, high = (0.0, white) if settings.normalise == "none" else (darkest, brightest)
    grey = _stretch(view, low, high, settings.bits)
    if settings.clahe_clip:
        grey = cv2.createCLAHE(settings.clahe_clip, (8, 8)).apply(grey)
    if settings.normalise == "percentiles":
        low, high = np.percentile(grey, settings.percentiles).tolist()
    elif settings.clahe_clip and settings.normalise != "none":
        low, high = float(grey.min()), float(grey.max())
    else:
        return grey
    return _stretch(grey, low, max(high, low + 1), settings.bits)


def fit_view(pixels: Array, settings: Preprocessing) -> Array:
    """Return a view that points right, padded with black and turned as the settings say.

    The chest wall stays at the edge, and the breast is centred from top to bottom.
    """
    rows, columns = settings.height - pixels.shape[0], settings.width - pixels.shape[1]
    if rows or columns:
        pixels = np.pad(pixels, ((rows // 2, rows - rows // 2), (0, columns)))
    return (pixels[:, ::-1] if settings.facing == "left" else pixels).copy()


def model_input(pixels: Array) -> Array:
    """Return views as a model takes them: 8 bits as they are, and 16 as float32 from 0 to 1."""
    if pixels.dtype == np.uint8:
        return pixels
    return np.asarray(np.divide(pixels, 65535, dtype=np.float32))  # TensorRT takes no 16-bit integers


def _stretch(view: Array, low: float, high: float, bits: int) -> Array:
    """Return unsigned integers that fill their range from `low` to `high`, and saturate beyond."""
    gain = (2**bits - 1) / (high - low)
    return cv2.addWeighted(view, gain, view, 0, -low * gain, dtype=cv2.CV_8U if bits == 8 else cv2.CV_16U)
