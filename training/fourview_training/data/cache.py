"""Cache preprocessed views on disk, keyed by the file, the settings and the code that made them.

They are not in NumPy's format, whose reader is not thread-safe on Python 3.11.7 (CPython's gh-106905).
"""

import hashlib
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np
import safetensors.numpy

from fourview.dicom.zips import file_on_disk
from fourview.pixels.loader import Loader
from fourview.pixels.orientation import Placement
from fourview.pixels.preprocess import PreprocessedView
from fourview.pixels.settings import Preprocessing
from fourview.system.cache import cache_folder


class CachingLoader(Loader):
    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self._folder = folder or cache_folder() / "views"
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        modules = sorted((file for file in files("fourview.pixels").iterdir() if file.is_file()), key=str)
        self._code = hashlib.sha256(b"".join(module.read_bytes() for module in modules)).hexdigest()

    def file(self, path: Path, settings: Preprocessing) -> Path:
        """Return where the image's view is cached, or will be."""
        status = file_on_disk(path).stat()
        key = (
            str(path.resolve()),
            status.st_size,
            status.st_mtime_ns,
            settings.model_dump_json(),
            self._code,
        )
        return self._folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:40]}.safetensors"

    def _load(self, path: Path, settings: Preprocessing) -> PreprocessedView:
        file = self.file(path, settings)
        if file.exists():
            return read_view(file)
        view = super()._load(path, settings)
        described = {
            "placement": view.placement.model_dump_json(),
            "voi": view.voi,
            "fingerprint": view.fingerprint,
            "has_implant": str(view.has_implant),
            "doubt": view.doubt,
        }
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as partial:
            partial.write(safetensors.numpy.save({"pixels": np.ascontiguousarray(view.pixels)}, described))
        Path(partial.name).replace(file)
        return view


def read_view(file: Path) -> PreprocessedView:
    with safetensors.safe_open(file, "numpy") as saved:
        described, pixels = saved.metadata(), saved.get_tensor("pixels")
    return PreprocessedView(
        pixels,
        Placement.model_validate_json(described["placement"]),
        described["voi"],
        described["fingerprint"],
        described["has_implant"] == "True",
        described["doubt"],
    )
