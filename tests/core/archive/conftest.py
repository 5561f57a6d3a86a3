import os
import random

import pytest

from tests.support.phantoms import exam, save

STUDIES = 40


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Studies whose files are strewn over three folders. One file is cut short, and two are junk."""
    root, chance = tmp_path_factory.mktemp("archive"), random.Random(0)
    for number in range(STUDIES):
        for image in exam("R" * (number % 2), seed=6000 + number).values():
            (last,) = save([image], root / chance.choice("abc"))
    last.write_bytes(last.read_bytes()[:9000])
    (root / "=notes.txt").write_text("Not an image")
    (root / os.fsdecode(b"caf\xe9.dcm")).touch()
    next((root / "a").iterdir()).rename(root / os.fsdecode(b"m\xfcller"))
    return root
