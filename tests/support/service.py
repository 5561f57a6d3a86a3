"""A gateway to talk to: in this process, or as the real command."""

import json
import signal
import subprocess
import time
from contextlib import closing, contextmanager

import httpx
import psutil
from pynetdicom import AE

from fourview_gateway.gateway import run_gateway
from fourview_gateway.settings import Settings
from fourview_gateway.state.database import Database
from tests.support.commands import FOURVIEW, wait_for
from tests.support.ports import free_port

PORTS = ("dicom_port", "http_port", "triton_http_port", "triton_grpc_port", "triton_metrics_port")
QUICK = {"quiet_seconds": 0.3, "incomplete_seconds": 2, "longest_retry_seconds": 0.5, "min_free_mb": 10}


class Client:
    def __init__(self, settings):
        self.settings = settings
        self.http = httpx.Client(base_url=settings.http_url, timeout=60, trust_env=False)

    def associate(self, images, title="MODALITY", **options):
        entity = AE(title)
        for pair in {(image.SOPClassUID, image.file_meta.TransferSyntaxUID) for image in images}:
            entity.add_requested_context(*pair)
        return entity.associate("127.0.0.1", self.settings.dicom_port, **options)

    def send(self, *images, status=0, **options):
        association = self.associate(images, **options)
        statuses = [association.send_c_store(image).get("Status") for image in images]
        association.release()
        assert statuses == [status] * len(images)
        return images[0].get("StudyInstanceUID")

    def study(self, uid):
        return self.http.get(f"/api/studies/{uid}").json()

    def wait(self, uid, **wanted):
        """The study, once it has these values; by default, once it is reported."""
        wanted = wanted or {"state": "reported"}
        return wait_for(lambda: wanted.items() <= (study := self.study(uid)).items() and study)

    def files(self):
        return list((self.settings.state / "images").iterdir())


def values(state, **changes):
    return (
        {"state": str(state), "allow_demo_model": True}
        | {name: free_port() for name in PORTS}
        | QUICK
        | changes
    )


@contextmanager
def gateway(state, engine, clock=time.time, **changes):
    settings = Settings.model_validate(values(state, **changes))
    with (
        closing(Database(settings.state)) as database,
        run_gateway(settings, database, engine, clock) as running,
    ):
        client = Client(settings)
        client.services, client.database = running.services, database
        with closing(client.http):
            yield client


class Service(Client):
    """`fourview serve`, which can be killed and started again."""

    def __init__(self, folder, repository, **changes):
        folder.mkdir(parents=True, exist_ok=True)
        given = values(changes.pop("state", folder / "state"), repository=str(repository), **changes)
        super().__init__(Settings.model_validate(given))
        self.config, self.log = folder / "fourview.toml", folder / "fourview.log"
        self.config.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in given.items()))

    def launch(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([FOURVIEW, "serve", "--config", self.config], stderr=log)

    def start(self):
        self.launch()
        wait_for(self.is_ready, 180)
        return self

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def descendants(self, name=""):
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            try:
                if process.name().startswith(name) and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
            except psutil.NoSuchProcess:
                pass
        return found

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


@contextmanager
def triton(repository, command=(FOURVIEW, "triton")):
    """`fourview triton`. Yields the process, with its ports as attributes."""
    ports = {name: free_port() for name in ("http", "grpc", "metrics")}
    options = [f"--{name}-port={port}" for name, port in ports.items()]
    process = subprocess.Popen(
        [*command, f"--repository={repository}", "--host=127.0.0.1", *options], stdout=subprocess.PIPE
    )
    try:
        assert b"ready" in process.stdout.readline()
        vars(process).update(ports)
        yield process
    finally:
        process.terminate()
        process.communicate()
