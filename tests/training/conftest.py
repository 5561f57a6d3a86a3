import pytest

from fourview_training.data.phantoms import write_data_set


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return write_data_set(tmp_path_factory.mktemp("phantoms"), range(24), (192, 160))
