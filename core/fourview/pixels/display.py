"""How a header says that stored values are to be shown: grey levels and which way is up."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from fourview.dicom.file import functional_group, text, values
from fourview.pixels.decode import SIGNED_OFFSET
from fourview.types import Array

_NEARLY_BLACK = 0.02


@dataclass(frozen=True)
class Display:
    table: Array  # brightness from 0 to 1 for each value that `decode` can give
    voi: str  # where the window came from
    bright_padding: bool  # padding must turn black before pixels are averaged


def read_display(header: Dataset) -> Display:
    """Padding, modality LUT, VOI and one inversion, folded into one table."""
    signed = header.get("PixelRepresentation") == 1
    stored = np.arange(2**16, dtype=np.float64) - (SIGNED_OFFSET if signed else 0)
    shown, voi = _voi(header, _modality(header, stored))
    inverted = text(header, "PhotometricInterpretation").upper() == "MONOCHROME1"
    if inverted or text(header, "PresentationLUTShape").upper() == "INVERSE":
        shown = 1 - shown

    bright_padding = False
    if bounds := _padding(header, signed):
        half = 2 ** (header.get("BitsStored") or 16) // 2
        possible = shown[(stored >= -half * signed) & (stored < half * (2 - signed))]
        padding = (stored >= min(bounds)) & (stored <= max(bounds))
        bright_padding = shown[padding].max() > possible.min() + _NEARLY_BLACK * np.ptp(possible)
        shown[padding] = possible.min()
    return Display(shown.astype(np.float32), voi, bright_padding)


def read_turn(header: Dataset) -> tuple[bool, bool]:
    """Whether to transpose, then whether to flip top and bottom, to hang the image as is usual.

    Usually the head, or on a CC view the outer side of the breast, is at the top.
    """
    directions = [str(value).strip().upper() for value in values(header, "PatientOrientation")]
    if len(directions) != 2:
        return False, False
    transposed = directions[1][0] in "AP" and directions[0][0] not in "AP"
    down = directions[0 if transposed else 1]
    side = (text(header, "ImageLaterality") or text(header, "Laterality"))[:1].upper()
    return transposed, "H" in down or down == side


def _padding(header: Dataset, signed: bool) -> list[int]:
    if not values(header, "PixelPaddingValue"):
        return []
    bounds = values(header, "PixelPaddingValue") + values(header, "PixelPaddingRangeLimit")
    offset = SIGNED_OFFSET if signed else 0  # writers mix up US and SS
    return [(bound + offset) % 2**16 - offset for bound in bounds]


def _modality(header: Dataset, stored: Array) -> Array:
    if (looked_up := _look_up(header, "ModalityLUTSequence", stored)) is not None:
        return looked_up
    holder = functional_group(header, "PixelValueTransformationSequence")
    return stored * float(holder.get("RescaleSlope") or 1) + float(holder.get("RescaleIntercept") or 0)


def _voi(header: Dataset, modality: Array) -> tuple[Array, str]:
    """The first usable VOI LUT, else the first usable window, else the whole range."""
    holder = functional_group(header, "FrameVOILUTSequence")
    if (looked_up := _look_up(holder, "VOILUTSequence", modality)) is not None:
        return _unit_range(looked_up), "VOI LUT"
    function = text(holder, "VOILUTFunction").upper()
    for center, width in zip(values(holder, "WindowCenter"), values(holder, "WindowWidth"), strict=False):
        if function == "SIGMOID" and width > 0:
            return 0.5 + 0.5 * np.tanh(2 * (modality - center) / width), "window SIGMOID"
        if function == "LINEAR_EXACT" and width > 0:
            return np.clip((modality - center) / width + 0.5, 0, 1), "window LINEAR_EXACT"
        if width > 1:
            return np.clip((modality - center + 0.5) / (width - 1) + 0.5, 0, 1), "window LINEAR"
    return _unit_range(modality), "none"


def _look_up(holder: Dataset, keyword: str, inputs: Array) -> Array | None:
    """`inputs` through the sequence's first whole, non-constant table."""
    for item in values(holder, keyword):
        descriptor, data = values(item, "LUTDescriptor"), values(item, "LUTData")
        if len(descriptor) != 3 or not data:
            continue
        length, first = descriptor[0] % 2**16 or 2**16, descriptor[1]
        if isinstance(data[0], bytes):
            word = "<u2" if item.original_encoding[1] else ">u2"
            table = np.frombuffer(data[0], word if len(data[0]) >= 2 * length else "u1")
        else:
            table = np.array(data)
        if len(table) >= length and np.ptp(table[:length]):
            return np.asarray(table[np.clip(np.rint(inputs) - first, 0, length - 1).astype(np.intp)], float)
    return None


def _unit_range(table: Array) -> Array:
    scaled: Array = (table - table.min()) / np.ptp(table)
    return scaled
