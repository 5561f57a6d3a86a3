import shutil

import pytest

from fourview.errors import FourviewError
from fourview.models.following import VersionFollower
from tests.support.versions import add_version


def test_a_faulty_version_is_offered_once_and_one_that_met_a_mishap_again(repository, tmp_path):
    def put_in_service(card):
        offered.append(card.version)
        if errors:
            raise errors.pop()

    models, offered = shutil.copytree(repository, tmp_path / "models"), []
    follower = VersionFollower(models)

    errors = [FourviewError("it fails its trial")]
    add_version(models)
    for _ in range(2):
        follower.follow(put_in_service)
    assert offered == ["2"] and follower.in_service["fvnet"].version == "1"

    errors = [OSError("the disk is full")]
    add_version(models)
    with pytest.raises(OSError, match="full"):
        follower.follow(put_in_service)
    for _ in range(2):
        follower.follow(put_in_service)
    assert offered == ["2", "3", "3"] and follower.in_service["fvnet"].version == "3"
