"""Preprocessed views on disk, keyed by the file, the settings and the code that made them."""

import hashlib
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np

from fourview.card import Preprocessing
from fourview.folders import cache_folder
from fourview.loader import Loader
from fourview.pixels.preprocess import Placement, View
from fourview.pixels.pyramid import Pixels


class CachingLoader(Loader):
    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self._folder = folder or cache_folder() / "views"
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        modules = sorted((file for file in files("fourview.pixels").iterdir() if file.is_file()), key=str)
        self._code = hashlib.sha256(b"".join(module.read_bytes() for module in modules)).hexdigest()

    def file(self, path: Path, settings: Preprocessing) -> Path:
        status = path.stat()
        key = (
            str(path.resolve()),
            status.st_size,
            status.st_mtime_ns,
            settings.model_dump_json(),
            self._code,
        )
        return self._folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:40]}.npz"

    def _load(self, path: Path, settings: Preprocessing) -> View:
        file = self.file(path, settings)
        if file.exists():
            with np.load(file) as saved:
                return View(
                    saved["pixels"], Placement.model_validate_json(str(saved["placement"])), str(saved["voi"])
                )
        view = super()._load(path, settings)
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as partial:
            np.savez(partial, pixels=view.pixels, placement=view.placement.model_dump_json(), voi=view.voi)
        Path(partial.name).replace(file)
        return view


def read_pixels(file: Path) -> Pixels:
    with np.load(file) as saved:
        pixels: Pixels = saved["pixels"]
    return pixels
