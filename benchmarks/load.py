"""The gateway under lasting load, and with a large database."""

import itertools
import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial

import numpy as np
import psutil

from benchmarks.inputs import Study, phantom_archive
from benchmarks.timing import compare
from fourview.similar.index import Case, Index, IndexedBreast
from fourview.similar.search import PATHOLOGIES
from fourview_gateway.state.sqlite import DATABASE_FILE
from tests.support.archives import storescp
from tests.support.commands import FOURVIEW, run, wait_for
from tests.support.faults import run_faults
from tests.support.phantoms import corrected, dose_report, exam, save
from tests.support.service import Service


def growth(options, folder):
    """Time and peak memory (PSS) of `score` on phantom studies, and on ten times as many."""
    for count in (options.count // 10, options.count):
        phantom_archive(folder / str(count), count)
        output, peak, started = folder / f"{count}.parquet", 0, time.monotonic()
        command = [FOURVIEW, "score", folder / str(count), "--repository", options.repository, "-o", output]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
            while job.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, _megabytes(_family(job.pid)))
                time.sleep(0.5)
            assert f"{count} scored".encode() in job.stdout.read()
        print(f"{count} studies: {time.monotonic() - started:.0f} s, peak {peak:.0f} MB", flush=True)


def soak(options, folder):
    """Memory (PSS) and file handles of the gateway and Triton, under eight senders."""
    studies = [Study(folder / str(number), options.sizes[0]) for number in range(8)]
    with storescp(folder / "reports", "--ignore") as port:
        service = Service(
            folder,
            options.repository,
            destinations=[f"PACS@127.0.0.1:{port}"],
            retention_hours=0,
            incomplete_seconds=300,
        )
        samples, done = [], []

        def send(sent):
            for _ in range(options.count // len(studies)):
                sent.renew()
                sent.send(service.settings.dicom_port)
                wait_for(lambda: time.sleep(0.2) or service.study(sent.uid)["status"] == "scored", 300)
                done.append(time.monotonic())

        with service, ThreadPoolExecutor(len(studies)) as senders:
            started = time.monotonic()
            futures = [senders.submit(send, sent) for sent in studies]
            while not all(future.done() for future in futures):
                with suppress(psutil.NoSuchProcess):
                    family = _family(service.process.pid)
                    samples.append(
                        (len(done), _megabytes(family), sum(member.num_fds() for member in family))
                    )
                time.sleep(1)
            for future in futures:
                future.result()
            wait_for(lambda: not service.files())  # so every report has been delivered
    samples, edges = np.array(samples), np.linspace(0, len(done), 11).astype(int)
    for low, high in itertools.pairwise(edges):
        _, memory, handles = samples[(samples[:, 0] >= low) & (samples[:, 0] <= high)].max(axis=0)
        seconds = done[high - 1] - (done[low - 1] if low else started)
        print(f"studies {low + 1}-{high}: {seconds:.0f} s, peak {memory:.0f} MB, {handles:.0f} file handles")


def scale(options, folder):
    """Ingest and the study list with 10,000 and with 100,000 studies stored."""
    with ExitStack() as stack:
        services = {}
        for count in (10_000, 100_000):
            service = Service(
                folder / str(count), options.repository, engine="in-process", incomplete_seconds=300
            )
            with service:
                service.wait(service.send(*exam("L").values()))
            _multiply(service.settings.state / DATABASE_FILE, count)
            services[f"{count:,}"] = stack.enter_context(service)

        def ingest(service):
            service.wait(service.send(*exam().values()), status="scored")

        def get(path, service):
            service.http.get(path).raise_for_status()

        paths = (
            "/api/studies",
            "/",
            "/?sort=score",
            "/?state=reported&sort=score&offset=5000",
            "/?q=P123",
            "/?q=P",
        )
        for title, action in {"ingest": ingest, **{path: partial(get, path) for path in paths}}.items():
            contenders = {name: partial(action, service) for name, service in services.items()}
            compare(
                title, contenders, 6 * options.rounds, partial(time.sleep, 0.4 if action is ingest else 0)
            )


def objects(options, folder):
    """A study of 200 small objects and one of 2,000, from the first byte to the report."""

    def write_study(count):
        """Four views among dose reports and one-frame slices, as some devices send tomosynthesis."""
        views = list(exam().values())
        tiny = {
            "Rows": 64,
            "Columns": 64,
            "PixelData": bytes(8192),
            "ImageType": ["DERIVED", "PRIMARY", "VOLUME"],
        }
        others = [
            corrected(views[n % 4], **tiny) if n % 2 else dose_report(views[0]) for n in range(count - 4)
        ]
        shutil.rmtree(folder / str(count), ignore_errors=True)
        return views[0].StudyInstanceUID, save(views + others, folder / str(count))

    def send(count):
        (study_uid, paths), started = write_study(count), time.perf_counter()
        run("storescu", "-R", "127.0.0.1", service.settings.dicom_port, *paths)
        wait_for(lambda: time.sleep(0.05) or service.study(study_uid)["state"] == "reported", 600)
        assert len(service.study(study_uid)["skipped"]) == count - 4
        return started

    with Service(folder, options.repository, engine="in-process", incomplete_seconds=300) as service:
        compare("objects", {str(count): partial(send, count) for count in (200, 2000)}, options.rounds)


def similar(options, folder):
    """Search for four views among 100,000 indexed exams, and add 100 more. The signatures are random."""

    def breasts(numbers):
        cases = (
            Case("", str(n), "", side, PATHOLOGIES[random.integers(3)]) for n in numbers for side in "LR"
        )
        return [IndexedBreast(case, random.normal(1, 1, (2, 16)), b"") for case in cases]

    def search():
        for side_index in index.sides.values():
            index.cases(side_index.ids[side_index.search(index.project(random.normal(1, 1, (2, 16))), 0)])

    random, numbers = np.random.default_rng(0), itertools.count(100_000)
    index = Index.create(folder / "index", "random", breasts(range(100_000)))
    compare("search", {"fourview": search}, 20 * options.rounds)
    compare("add 100 exams", {"fourview": lambda: index.add(breasts(itertools.islice(numbers, 100)))}, 1)


def faults(options, folder):
    """Kill and stop processes, use up handles and disk, and take the destination away, amid corrections."""
    print(run_faults(options.repository, folder, options.count))


def _family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def _megabytes(processes):
    return sum(process.memory_full_info().pss for process in processes) / 2**20


def _multiply(database, count):
    """Copy the one stored study, with its images' rows, revision and audit events."""
    changes = {
        "studies": {
            "id": "n",
            "uid": "hex(randomblob(20))",
            "patient_id": "'P' || abs(random() % 1e7)",
            "rank": "abs(random() % 100)",
        },
        "instances": {"id": "NULL", "study_id": "n", "file": "hex(randomblob(16))"},
        "revisions": {"id": "NULL", "study_id": "n"},
        "audit": {"id": "NULL", "study_uid": "hex(randomblob(20))"},
    }
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
    with closing(sqlite3.connect(database)) as connection, connection:
        for table, changed in changes.items():
            columns = [
                changed.get(row[1], f'"{row[1]}"')
                for row in connection.execute(f"PRAGMA table_info({table})")
            ]
            connection.execute(
                f"{numbers} INSERT INTO {table} SELECT {', '.join(columns)} FROM numbers CROSS JOIN {table}"
            )
