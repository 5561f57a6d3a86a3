import shutil

import pytest

from tests.released.observing import STORED


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of all that the release stored, which is also the working directory."""
    monkeypatch.chdir(folder := shutil.copytree(STORED, tmp_path / "stored"))
    return folder
