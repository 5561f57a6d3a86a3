"""Cut square patches: centred on the lesion, or at random in the lower 80% of the breast."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from fourview.data.manifest import Entry
from fourview.errors import FourviewError, UnusableImageError
from fourview.pixels.loader import Loader
from fourview.pixels.preprocess import load_picture, load_view
from fourview.pixels.settings import Preprocessing
from fourview.system.progress import messages, progress
from fourview.types import Array
from fourview_training.recipes.jigsaw import JigsawSettings

_OUTLINE = Preprocessing(height=64, width=64, clahe_clip=0, percentiles=(0, 99))
_MUSCLE = 0.2  # the top of the breast, which is left out


@dataclass(frozen=True)
class Patches:
    """These are one image's patches. The first shows the lesion, if the manifest says where that is."""

    entry: Entry
    pixels: Array  # (count, size, size)

    @property
    def classifiable(self) -> bool:
        """Return whether the first patch shows its label. A random one would miss an unlocated lesion."""
        located = "lesion" in self.entry.extra or "mask" in self.entry.extra
        normal = self.entry.label == 0 and self.entry.extra.get("pathology", "normal").lower() == "normal"
        return self.entry.label is not None and (located or normal)


def load_patches(entries: Sequence[Entry], settings: JigsawSettings) -> list[Patches]:
    """Return the patches of each usable image, and print what is left out and why."""
    found, dropped = [], Counter[str]()
    with Loader() as loader:
        futures = [loader.submit(cut_patches, entry.path, _lesion(entry), settings) for entry in entries]
        for entry, future in zip(entries, progress(futures, "Cutting patches"), strict=True):
            try:
                found.append(Patches(entry, future.result()))
            except UnusableImageError as error:
                dropped[error.reason] += 1
    for reason, count in dropped.most_common():
        messages.print(f"  left out {count} images: {reason}")
    return found


def cut_patches(path: Path, lesion: tuple[float, float] | None, settings: JigsawSettings) -> Array:
    """Return the image's patches, turned as views are, with the chest wall on the left."""
    view, size = load_view(path, _OUTLINE), settings.patch_size
    place, picture = view.placement, load_picture(path, round(size / settings.patch_share))
    tissue = cv2.erode(view.pixels, np.ones((7, 7), np.uint8)) > 40
    tissue[: round(_MUSCLE * len(tissue))] = False
    rows, columns = np.nonzero(place.to_stored(tissue))
    if not len(rows):
        raise UnusableImageError("pixels", "too little tissue for a patch")
    if lesion and not (0 <= lesion[0] < place.shape[1] and 0 <= lesion[1] < place.shape[0]):
        raise UnusableImageError("label", "the lesion lies outside the image")
    random = np.random.default_rng([settings.seed, zlib.crc32(view.pixels.tobytes())])
    chosen = random.integers(len(rows), size=settings.patches_per_image)
    centres = place.box[:2] + (np.column_stack([columns, rows])[chosen] + 0.5) / len(tissue) * place.box[2:]
    if lesion:
        centres[0] = lesion
    last = np.maximum(np.array(picture.shape[::-1]) - size, 0)
    corners = np.clip(centres * max(picture.shape) / max(place.shape) - size / 2, 0, last).astype(int)
    return np.array(
        [cv2.resize(place.from_stored(picture[y : y + size, x : x + size]), (size, size)) for x, y in corners]
    )


def _lesion(entry: Entry) -> tuple[float, float] | None:
    """Return the lesion's centre, from the `lesion` column ("x y" or "x y width height") or the `mask`."""
    if text := entry.extra.get("lesion"):
        if not re.fullmatch(r"\d+\D+\d+(\D+\d+\D+\d+)?", text) or "." in text:
            raise FourviewError(f"{entry.path}: lesion is {text!r}, not two or four whole numbers")
        x, y, width, height = [*map(int, re.findall(r"\d+", text)), 0, 0][:4]
        return x + width / 2, y + height / 2
    if name := entry.extra.get("mask"):
        mask = cv2.imdecode(np.fromfile(entry.path.parent / name, np.uint8), cv2.IMREAD_GRAYSCALE)
        if mask is None or not mask.any():
            raise FourviewError(f"the mask {entry.path.parent / name} is not a picture, or is empty")
        x, y, width, height = cv2.boundingRect((mask > mask.max() // 2).astype(np.uint8))
        return x + width / 2, y + height / 2
    return None
