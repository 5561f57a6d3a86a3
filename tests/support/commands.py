"""Run fourview and its peers as a user would."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

FOURVIEW = str(Path(sys.executable).with_name("fourview"))
# The environment's own folder comes last: pynetdicom puts programs with DCMTK's names there.
_SYSTEM_PATH = f"{sys.prefix}/peers/bin:/usr/local/bin:/usr/bin:/usr/sbin:/opt/homebrew/bin"


def fourview(*arguments, fails=False, **options):
    done = subprocess.run([FOURVIEW, *map(str, arguments)], capture_output=True, text=True, **options)
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def json_lines(*arguments):
    return [json.loads(line) for line in fourview(*arguments, "--json").stdout.splitlines()]


def peer(name):
    if not (path := shutil.which(name, path=_SYSTEM_PATH) or shutil.which(name, path=Path(FOURVIEW).parent)):
        pytest.skip(f"{name} is not installed; .ci/run lists the test peers")
    return path


def run(name, *arguments, check=True, **options):
    done = subprocess.run(
        [peer(name), *map(str, arguments)], capture_output=True, text=True, errors="replace", **options
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def dicom_errors(path):
    done = run("dciodvfy", path, check=False)
    return [line for line in (done.stdout + done.stderr).splitlines() if "Error" in line]


def wait_for(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def background(command, port):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: is_listening(port))
        yield process
    finally:
        process.kill()
        process.wait()
