"""The grey levels in which a header says that stored values are to be shown."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from fourview.dicom.file import functional_group, numbers, text, values
from fourview.pixels.decode import SIGNED_OFFSET
from fourview.types import Array

NO_VOI = "none"
_NEARLY_BLACK = 0.02


@dataclass(frozen=True)
class Padding:
    """The values, as `decode` gives them, that stand for no part of the picture."""

    lowest: int
    highest: int
    is_bright: bool  # as the header would show it, were it not padding


@dataclass(frozen=True)
class Display:
    """A header's grey levels, as one table."""

    table: Array  # the brightness, from 0 to 1, of each value that `decode` can give; padding is black
    voi: str  # where the window came from
    padding: Padding | None


def read_display(header: Dataset) -> Display:
    """Return the modality LUT, the VOI, the presentation LUT and the padding, folded into one table."""
    offset = SIGNED_OFFSET if header.get("PixelRepresentation") == 1 else 0
    count = 2 ** min(header.get("BitsStored") or 16, 16)
    first = offset - count // 2 if offset else 0
    possible = slice(first, first + count)

    shown, voi = _apply_voi(header, _apply_modality(header, np.arange(-offset, 2**16 - offset, dtype=float)))
    if (curve := _presentation_curve(header)) is not None:
        low, high = (shown[possible].min(), shown[possible].max()) if voi == NO_VOI else (0, 1)
        shown = np.interp(shown, np.linspace(low, high, len(curve)), curve)
    # Devices that invert often say so twice, and mean it once.
    if _says_inverse(header) and (curve is None or curve[0] < curve[-1]):
        shown = 1 - shown

    padding = None
    if bounds := _padding_bounds(header, offset):
        padded, black = shown[min(bounds) : max(bounds) + 1], shown[possible].min()
        is_bright = padded.max() > black + _NEARLY_BLACK * np.ptp(shown[possible])
        padding = Padding(min(bounds), max(bounds), bool(is_bright))
        padded[:] = black
    return Display(shown.astype(np.float32), voi, padding)


def _says_inverse(header: Dataset) -> bool:
    return (
        text(header, "PhotometricInterpretation").upper() == "MONOCHROME1"
        or text(header, "PresentationLUTShape").upper() == "INVERSE"
    )


def _padding_bounds(header: Dataset, offset: int) -> list[int]:
    """Return the padding value and its range limit, as `decode` would give them."""
    if not (value := numbers(header, "PixelPaddingValue")):
        return []
    # The remainder is the same whether the writer chose US or SS.
    return [(int(bound) + offset) % 2**16 for bound in value + numbers(header, "PixelPaddingRangeLimit")]


def _apply_modality(header: Dataset, stored: Array) -> Array:
    """Return the stored values through the modality LUT, or else rescaled."""
    if (looked_up := _look_up(header, "ModalityLUTSequence", stored)) is not None:
        return looked_up
    holder = functional_group(header, "PixelValueTransformationSequence")
    slope = next(iter(numbers(holder, "RescaleSlope")), 0) or 1
    return stored * slope + next(iter(numbers(holder, "RescaleIntercept")), 0)


def _apply_voi(header: Dataset, modality: Array) -> tuple[Array, str]:
    """Return the values through the first usable VOI LUT, else window, else the whole range; and which."""
    holder = functional_group(header, "FrameVOILUTSequence")
    if (looked_up := _look_up(holder, "VOILUTSequence", modality)) is not None:
        return _unit_range(looked_up), "VOI LUT"
    function = text(holder, "VOILUTFunction").upper()
    for center, width in zip(numbers(holder, "WindowCenter"), numbers(holder, "WindowWidth"), strict=False):
        if function == "SIGMOID" and width > 0:
            return 0.5 + 0.5 * np.tanh(2 * (modality - center) / width), "window SIGMOID"
        if function == "LINEAR_EXACT" and width > 0:
            return np.clip((modality - center) / width + 0.5, 0, 1), "window LINEAR_EXACT"
        if width > 1:
            return np.clip((modality - center + 0.5) / (width - 1) + 0.5, 0, 1), "window LINEAR"
    return _unit_range(modality), NO_VOI


def _presentation_curve(header: Dataset) -> Array | None:
    """Return the presentation LUT from 0 to 1. Its entries span the VOI's whole output."""
    found = _read_lut(header, "PresentationLUTSequence")
    return None if found is None else _unit_range(found[0])


def _look_up(holder: Dataset, keyword: str, inputs: Array) -> Array | None:
    """Return `inputs` through the sequence's LUT, if it has a usable one."""
    if (found := _read_lut(holder, keyword)) is None:
        return None
    table, first = found
    if first > inputs.max():  # a negative value, written as US
        first -= 2**16
    looked_up: Array = table[np.clip(np.rint(inputs) - first, 0, len(table) - 1).astype(np.intp)]
    return looked_up if np.ptp(looked_up) else None


def _read_lut(holder: Dataset, keyword: str) -> tuple[Array, int] | None:
    """Return the sequence's first whole table that is not constant, and the first value that it maps."""
    for item in values(holder, keyword):
        descriptor, data = values(item, "LUTDescriptor"), values(item, "LUTData")
        if len(descriptor) != 3 or not data:
            continue
        length = descriptor[0] % 2**16 or 2**16
        if isinstance(data[0], bytes):
            word = "<u2" if item.original_encoding[1] else ">u2"
            table = np.frombuffer(data[0], word if len(data[0]) >= 2 * length else "u1")
        else:
            table = np.array(data)
        if len(table) >= length and np.ptp(table[:length]):
            return table[:length].astype(float), descriptor[1]
    return None


def _unit_range(table: Array) -> Array:
    scaled: Array = (table - table.min()) / np.ptp(table)
    return scaled
