"""Look an image over at thumbnail size: is it a sound mammogram, and where is the breast?"""

import math
from dataclasses import dataclass

import numpy as np

from fourview.pixels.crop import Breast, find_breast
from fourview.pixels.implant import find_implant
from fourview.pixels.plausibility import check_plausible
from fourview.types import Array

_IMPLANT_BRIGHTNESS = 1.5  # at most, in a view, as a multiple of the brightest tissue's


@dataclass(frozen=True)
class Survey:
    """What a thumbnail shows."""

    breast: Breast
    has_implant: bool
    ceiling: float  # brighter pixels are clipped, so that an implant leaves grey levels for the tissue


def survey(thumbnail: Array, transposed: bool) -> Survey:
    """Return what the thumbnail shows, or refuse it. It may be `transposed` from the stored image."""
    implant, ceiling, checked = find_implant(thumbnail), math.inf, thumbnail
    if implant is not None:
        air, tissue = np.percentile(thumbnail[~implant], (1, 99)).tolist()
        ceiling = air + _IMPLANT_BRIGHTNESS * (tissue - air)
        thumbnail = np.minimum(thumbnail, ceiling)
        checked = np.where(implant, np.float32((air + tissue) / 2), thumbnail)  # else it looks saturated
    check_plausible(checked.T if transposed else checked)  # damage follows the stored rows
    return Survey(find_breast(thumbnail), implant is not None, ceiling)
