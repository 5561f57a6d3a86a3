"""A temporary folder that notices when something else, such as a cleaner of /tmp, removes its files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class ScratchFolder:
    def __init__(self, prefix: str) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=prefix))
        self._expected = {self.path}

    @contextmanager
    def changing(self) -> Iterator[Path]:
        """Yield the folder. What the block leaves in it is expected to stay, and earlier losses are kept."""
        lost = self.lost_files()
        yield self.path
        self._expected = {self.path, *self.path.rglob("*"), *lost}

    def lost_files(self) -> set[Path]:
        return {path for path in self._expected if not path.exists()}
