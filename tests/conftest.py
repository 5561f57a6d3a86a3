import fcntl
import os
import shutil
from pathlib import Path

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
from hypothesis import HealthCheck, settings

from fourview.engines.in_process import InProcessEngine
from fourview.pixels.loader import Loader
from tests.support.commands import fourview
from tests.support.fixed_model import write_repository

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    """Keeps preprocessed views out of the user's cache, but leaves the downloaded weights there."""
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The folder of a finished `fourview demo`. Naming an earlier one in DEMO_DIR saves the training."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    folder = Path(os.environ.get("DEMO_DIR") or shared / "demo")
    with (shared / "demo.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "output.txt").exists():
            (folder / "output.txt").write_text(fourview("demo", "--dir", folder).stdout)
    return folder


@pytest.fixture(scope="session")
def demo_repository(demo, tmp_path_factory):
    """The trained models. Use them only where the fixed model of `repository` will not do."""
    return shutil.copytree(demo / "model_repository", tmp_path_factory.mktemp("demo") / "model_repository")


@pytest.fixture(scope="session")
def demo_engine(demo_repository):
    return InProcessEngine(demo_repository)


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A small fixed model, which finds the phantoms' lesions without training."""
    return write_repository(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="session")
def engine(repository):
    return InProcessEngine(repository)


@pytest.fixture(scope="session")
def loader():
    with Loader() as loader:
        yield loader
