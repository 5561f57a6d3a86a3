"""A supervised Triton comes back from whatever stops it, and is left alone while it is only busy."""

import contextlib
import shutil
import tempfile

import psutil
import pytest

from fourview.errors import EngineError
from fourview.models.repository import ONNX_FILE
from fourview.triton import installation, watchdog
from fourview.triton.client import TritonEngine
from fourview.triton.process import Ports, free_ports
from fourview.triton.supervisor import Triton
from tests.support.commands import wait_for
from tests.support.versions import add_version


class Supervised:
    """A Triton with a repository and a temporary folder of its own."""

    def __init__(self, triton, models, temporary):
        self.triton, self.models, self.temporary = triton, models, temporary
        self.engine = TritonEngine([triton.address], deadline=2)

    def process(self, *words):
        """Return the process of this Triton whose command line has all these words."""
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                command = " ".join(process.cmdline())
                if process.name().startswith("triton") and all(
                    word in command for word in (str(self.temporary), *words)
                ):
                    return process
        return None

    def server(self):
        return self.process("--model-repository")

    def answers(self):
        with contextlib.suppress(EngineError):
            self.engine.check()
            return True
        return False

    @contextlib.contextmanager
    def restarting(self):
        before = self.server()
        yield
        wait_for(lambda: not before.is_running() or before.status() == psutil.STATUS_ZOMBIE, 45)
        wait_for(self.answers, 120)


@pytest.fixture(scope="module")
def supervised(repository, tmp_path_factory):
    models = shutil.copytree(repository, tmp_path_factory.mktemp("source") / "models")
    temporary = tmp_path_factory.mktemp("temporary")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(temporary))
        with Triton(models, Ports(*free_ports(3))) as triton:
            supervised = Supervised(triton, models, temporary)
            with contextlib.closing(supervised.engine):
                yield supervised
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    "pattern", ["*", f"fourview-models-*/models/fvnet/1/{ONNX_FILE}", "fourview-triton-*/backends"]
)
def test_files_removed_from_the_temporary_folder_are_made_again(supervised, pattern):
    with supervised.restarting():
        for path in list(supervised.temporary.glob(pattern)):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)  # the restart may already be removing it
            else:
                path.unlink()
    assert list(supervised.temporary.glob(pattern))


@pytest.mark.parametrize(
    "words", [["--model-repository"], ["stub", "fvnet"], ["stub", "study"]], ids=" ".join
)
def test_a_paused_server_or_stub_is_replaced_though_nobody_complains(supervised, words):
    with supervised.restarting():
        supervised.process(*words).suspend()


def test_a_dead_stub_is_replaced_though_no_probe_reaches_it(supervised):
    with supervised.restarting():
        supervised.process("stub", "study").kill()


def test_the_version_in_service_comes_back_though_the_active_one_is_broken(supervised, caplog):
    add_version(supervised.models, broken=True)
    wait_for(lambda: "keeping the version in service" in caplog.text, 120)
    with supervised.restarting():
        shutil.rmtree(*supervised.temporary.glob("fourview-models-*"))
    assert supervised.engine.cards["fvnet"].version == "1"


HINDRANCE = """
import threading
gate, execute = Path({gate!r}), TritonPythonModel.execute

def hindered(self, requests):
    if gate.exists() and gate.read_text() == "deadlock":
        threading.Event().wait()
    while gate.exists():
        pass
    execute(self, requests)

TritonPythonModel.execute = hindered
"""


@pytest.fixture
def hindered(repository, tmp_path, monkeypatch):
    """A Triton that answers nothing while the file `gate` exists. It works meanwhile, or is deadlocked."""

    def install(name, folder):
        real_install(name, folder)
        with (folder / "model.py").open("a") as module:
            module.write(HINDRANCE.format(gate=str(tmp_path / "gate")))

    real_install = installation.install_backend
    monkeypatch.setattr(installation, "install_backend", install)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Triton(repository, Ports(*free_ports(3))) as triton:
        supervised = Supervised(triton, repository, tmp_path)
        with contextlib.closing(supervised.engine):
            yield supervised


def test_a_deadlocked_stub_is_replaced(hindered, tmp_path):
    server = hindered.server()
    with hindered.restarting():
        (tmp_path / "gate").write_text("deadlock")
        hindered.triton.suspect()
        wait_for(lambda: hindered.server() != server, 45)
        (tmp_path / "gate").unlink()


def test_a_triton_that_works_for_long_on_one_request_is_left_alone(hindered, tmp_path, monkeypatch):
    def find_hang(samples):
        waiting.extend(sample for sample in samples[-1:] if sample.probe)
        return real(samples)

    server, waiting, real = hindered.server(), [], watchdog.find_hang
    monkeypatch.setattr(watchdog, "find_hang", find_hang)
    (tmp_path / "gate").touch()
    hindered.triton.suspect()
    wait_for(lambda: len(waiting) > watchdog.SAMPLES)
    (tmp_path / "gate").unlink()
    wait_for(hindered.answers)
    assert hindered.server() == server
