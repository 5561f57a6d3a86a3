"""The files that a DICOMDIR lists."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from fourview.dicom.file import read_file, values


def is_dicomdir(path: Path) -> bool:
    return _plain_name(path.name) == "DICOMDIR"


def listed_files(dicomdir: Path) -> Iterator[Path]:
    """Yield each listed file's path, whether or not it exists. None leads out of the DICOMDIR's folder."""

    @cache
    def children(folder: Path) -> dict[str, Path]:
        return {_plain_name(path.name): path for path in folder.iterdir()} if folder.is_dir() else {}

    for record in values(read_file(dicomdir).header, "DirectoryRecordSequence"):
        names = [name for value in values(record, "ReferencedFileID") for name in value.strip().split("/")]
        path = dicomdir.parent
        for name in names:
            if name not in ("", ".", ".."):
                path = children(path).get(_plain_name(name), path / name)
        if path != dicomdir.parent:
            yield path


def _plain_name(name: str) -> str:
    """Return a name without what mounting a disc may do to it: lower case, and a version such as ".;1"."""
    return name.upper().removesuffix(";1").removesuffix(".")
