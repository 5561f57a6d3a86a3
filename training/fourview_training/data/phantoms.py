"""Draw synthetic four-view exams: breast-shaped tissue, and a lesion in both views of a known side."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from fourview.data.manifest import Entry, write_manifest
from fourview.system.progress import progress
from fourview.types import Array, Side, View
from fourview_training.data.mammogram import Visit, mammogram

PHANTOM_SOURCE = "phantom"
SHAPE = (512, 416)
LESION_SIDES = ("", "L", "R", "", "L", "R", "LR", "")  # in turn, for a data set


@dataclass(frozen=True)
class Phantom:
    view: View
    pixels: Array  # 12 bits
    lesion: tuple[float, float, float] | None  # x, y, radius


def draw_exam(seed: int, lesions: Collection[str] = "", shape: tuple[int, int] = SHAPE) -> Iterator[Phantom]:
    """Yield the four views. The same seed gives the same tissue, with or without lesions."""
    random = np.random.default_rng(seed)
    depth, half_height, density = (
        random.uniform(0.6, 0.9),
        random.uniform(0.36, 0.46),
        random.uniform(0.03, 0.08),
    )
    for side in Side:
        reach, radius = random.uniform(0.3, 0.65) * depth, random.uniform(0.03, 0.045)
        for view in side.views:
            x, y = np.linspace(0, 1, shape[1], dtype="f4"), np.linspace(0, 1, shape[0], dtype="f4")[:, None]
            middle = 0.54 if view.projection == "MLO" else 0.5
            inside = np.clip(1 - (x / depth) ** 2 - ((y - middle) / half_height) ** 2, 0, 1)
            tissue = np.sqrt(np.minimum(3 * inside, 1)) * (
                0.3 + 0.12 * inside + density * _texture(random, shape)
            )
            if view.projection == "MLO":  # the pectoral muscle
                muscle = np.clip(12 * (1 - x / (0.35 * depth) - y / 0.55), 0, 1)
                tissue += muscle * (random.uniform(0.5, 0.8) - tissue)
            height = middle + random.uniform(-0.35, 0.45) * half_height
            if side in lesions:
                distance = np.hypot((x - reach) * shape[1] / shape[0], y - height) / radius
                tissue += 0.38 / (1 + distance**6) * (inside > 0)
            noise = random.standard_normal(shape, np.float32) * 0.004 * (tissue > 0)
            pixels = (np.clip(tissue + noise, 0, 1) * 4095).astype(np.uint16)
            centre = (reach if side is Side.L else 1 - reach) * shape[1], height * shape[0], radius * shape[0]
            yield Phantom(
                view, pixels if side is Side.L else pixels[:, ::-1], centre if side in lesions else None
            )


def write_exam(
    folder: Path, seed: int, lesions: Collection[str] = "", shape: tuple[int, int] = SHAPE
) -> list[Entry]:
    """Write the four views as DICOM files, and return their manifest rows."""
    visit = Visit(f"PHANTOM-{seed}")
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for phantom in draw_exam(seed, lesions, shape):
        path = folder / f"{phantom.view}.dcm"
        mammogram(phantom.pixels, phantom.view, visit).save_as(path, enforce_file_format=True)
        label = int(phantom.lesion is not None)
        entries.append(
            Entry(visit.patient_id, visit.study_uid, path, phantom.view, label, {"source": PHANTOM_SOURCE})
        )
    return entries


def write_data_set(folder: Path, seeds: range, shape: tuple[int, int] = SHAPE) -> Path:
    """Write an exam for each seed, and return the path of their manifest."""
    entries = []
    for seed in progress(seeds, "Drawing phantom exams"):
        entries += write_exam(folder / str(seed), seed, LESION_SIDES[seed % len(LESION_SIDES)], shape)
    write_manifest(entries, folder / "manifest.csv")
    return folder / "manifest.csv"


def _texture(random: np.random.Generator, shape: tuple[int, int]) -> Array:
    """Return cloudy noise of about unit spread, which looks like glandular tissue."""
    texture = np.zeros(shape, np.float32)
    for cells, weight in ((8, 0.7), (20, 0.6), (50, 0.4), (120, 0.25)):
        coarse = random.standard_normal((cells, cells), np.float32)
        texture += weight * cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return texture
