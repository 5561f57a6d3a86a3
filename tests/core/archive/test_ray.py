import subprocess
from types import SimpleNamespace

import pytest
import ray

import fourview as api
from tests.core.archive.conftest import STUDIES
from tests.support.cluster import ADDRESS, kill_tree, ray_cluster, scoring_workers
from tests.support.commands import FOURVIEW, fourview, wait_for
from tests.support.phantoms import exam, save
from tests.support.ports import free_port


def test_two_nodes_give_the_results_of_one_process_though_a_worker_and_a_node_die(
    archive, repository, tmp_path
):
    def written():
        assert job.poll() is None
        return partial.read_text().count("\n") if partial.exists() else 0

    arguments = ["score", archive, "--repository", repository, "-o"]
    fourview(*arguments, tmp_path / "alone.jsonl")
    partial = tmp_path / "ray.jsonl.partial"
    with ray_cluster() as cluster:
        job = subprocess.Popen(
            [*cluster.inside, FOURVIEW, *arguments, tmp_path / "ray.jsonl", "--ray", ADDRESS]
        )
        head, other = cluster.nodes
        wait_for(lambda: written() >= 2 and scoring_workers(other), 120)
        wait_for(lambda: scoring_workers(head))[0].kill()
        assert written() < STUDIES
        wait_for(lambda: scoring_workers(other))
        kill_tree(other)
        assert job.wait(180) == 0
    for suffix in ("", ".skipped.csv"):
        assert (tmp_path / f"ray.jsonl{suffix}").read_text() == (
            tmp_path / f"alone.jsonl{suffix}"
        ).read_text()


def test_a_study_that_kills_every_worker_does_not_stop_the_job(repository, tmp_path):
    save(list(exam().values()), tmp_path / "in")
    command = [FOURVIEW, "score", tmp_path / "in", "--repository", repository, "--ray", ADDRESS]
    with (
        ray_cluster() as cluster,
        subprocess.Popen([*cluster.inside, *command], stdout=subprocess.PIPE) as job,
    ):

        def kill_workers():
            for node in cluster.nodes:
                for worker in scoring_workers(node):
                    kill_tree(worker)
            return job.poll() is not None

        wait_for(kill_workers, 120)
        assert job.returncode == 0 and b"its Ray worker died" in job.stdout.read()


def test_nodes_out_of_memory_leave_a_reason_and_the_next_run_tries_again(repository, tmp_path, monkeypatch):
    save(list(exam().values()), tmp_path / "in")
    output = tmp_path / "out.csv"
    command = [FOURVIEW, "score", tmp_path / "in", "--repository", repository, "-o", output, "--ray", ADDRESS]
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.001")  # so Ray's monitor kills every task
    with ray_cluster() as cluster:
        subprocess.run([*cluster.inside, *command], check=True, timeout=120)
    assert "ran out of memory" in output.read_text()
    again = api.write_scores(tmp_path / "in", output, repository=repository)
    assert (again.resumed, again.studies) == (0, {"scored": 1})


@pytest.mark.parametrize(
    "error",
    [
        ray.exceptions.NodeDiedError("gone"),
        ray.exceptions.OutOfMemoryError("full"),
        ray.exceptions.OutOfDiskError(),
        ray.exceptions.ObjectLostError("ref", None, ""),
        ray.exceptions.RayTaskError("_score", "", MemoryError()).as_instanceof_cause(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_study_that_meets_a_mishap_is_tried_again(repository, tmp_path, monkeypatch, error):
    """Ray raises most of these only by chance, so here its tasks run in this process and fail on cue."""

    def get(task):
        if failures:
            raise failures.pop()
        return task()

    def remote(function):
        return SimpleNamespace(remote=lambda *arguments: lambda: function(*arguments))

    def run():
        summary = api.write_scores(tmp_path / "in", tmp_path / "out.csv", repository=repository, ray="auto")
        return summary.resumed, summary.studies

    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray, "remote", lambda **_: remote)
    monkeypatch.setattr(ray, "get", get)
    for _ in range(2):
        save(list(exam().values()), tmp_path / "in")
    failures = [error] * 6
    assert run() == (0, {"not_scored": 1, "scored": 1})
    failures = [error] * 5
    assert run() == (1, {"scored": 2})


def test_files_that_the_nodes_cannot_see_are_an_error_not_bad_files(repository, tmp_path):
    save(list(exam().values()), tmp_path / "local")
    with ray_cluster(hidden=tmp_path / "local") as cluster:
        command = [FOURVIEW, "score", tmp_path / "local", "--repository", repository, "--ray", ADDRESS]
        done = subprocess.run([*cluster.inside, *command], capture_output=True, text=True, timeout=120)
    assert done.returncode and not done.stdout and "Traceback" not in done.stderr
    assert "shared storage" in done.stderr


@pytest.mark.parametrize(("address", "message"), [("local", "HOST:PORT"), ("127.0.0.1:{}", "refused")])
def test_no_cluster_is_started_or_waited_for(repository, tmp_path, address, message):
    arguments = ["score", tmp_path, "--repository", repository, "--ray", address.format(free_port())]
    assert message in fourview(*arguments, fails=True).stderr
