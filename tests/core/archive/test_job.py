import shutil
import threading
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fourview
from fourview.data.studies import Studies
from fourview.engines.in_process import InProcessEngine
from fourview.models.checksums import record_checksums
from fourview.models.repository import ONNX_FILE
from fourview.system import workload
from fourview.system.threads import prefetch
from tests.support.phantoms import exam, save


@given(st.integers(0, 30), st.integers(1, 10))
def test_work_starts_a_bounded_way_ahead(length, count):
    started = []
    for position, item in enumerate(prefetch((started.append(n) or n for n in range(length)), count)):
        assert item == position and len(started) == min(position + 1 + count, length)
    assert len(started) == length


@given(st.integers(1, 256), st.integers(1, 100))
def test_cores_are_shared_out_but_not_twice(cores, exams):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workload, "core_count", lambda: cores)
        shared = workload.Workload.of(exams)
    assert cores / 2 < shared.lanes * shared.threads <= cores and shared.lanes <= exams


def test_a_study_that_the_model_fails_on_does_not_stop_the_others(repository, tmp_path, monkeypatch):
    def run(self, card, views):
        answer = real(self, card, views)
        poisoned = views.shape[1] == 2 and threading.current_thread() not in checking
        return answer._replace(logit=answer.logit * np.nan) if poisoned else answer

    def check(self):
        checking.add(threading.current_thread())
        real_check(self)
        checking.remove(threading.current_thread())

    real, real_check, checking = InProcessEngine._run, InProcessEngine.check, set()
    monkeypatch.setattr(InProcessEngine, "_run", run)
    monkeypatch.setattr(InProcessEngine, "check", check)
    save(list(exam().values())[:2], tmp_path / "a")
    save(list(exam().values()), tmp_path / "b")
    first, second = fourview.score(tmp_path, repository=repository)
    assert (first.status, second.status) == ("not_scored", "scored")
    assert "no finite score" in first.breasts["L"].reason

    output = tmp_path / "out.csv"
    assert fourview.write_scores(tmp_path, output, repository=repository).studies["not_scored"] == 1
    monkeypatch.undo()
    again = fourview.write_scores(tmp_path, output, repository=repository)
    assert (again.resumed, again.studies) == (1, {"partial": 1, "scored": 1})


def test_a_model_that_fails_on_all_ends_the_job(repository, tmp_path):
    models = shutil.copytree(repository, tmp_path / "models")
    (models / "fvnet/1" / ONNX_FILE).write_bytes(b"damaged")
    (models / "fvnet/1/checksums.json").unlink()
    record_checksums(models / "fvnet/1")  # so that the fault shows only when the graph is loaded
    save(list(exam().values()), tmp_path / "in")
    with pytest.raises(fourview.FourviewError, match="cannot load"):
        fourview.write_scores(tmp_path / "in", tmp_path / "out.csv", repository=models)
    assert not (tmp_path / "out.csv").exists()


def test_a_file_that_is_replaced_or_removed_meanwhile_is_not_used(tmp_path):
    paths = save(list(exam().values()), tmp_path)
    with closing(Studies([tmp_path], print)) as studies:
        (study,) = studies
    exam()["LCC"].save_as(paths[0], enforce_file_format=True)
    paths[1].unlink()
    reasons = {image.path: image.reason for image in study.images}
    assert "changed" in reasons[paths[0]] and "No such file" in reasons[paths[1]] and not reasons[paths[2]]


def test_stopping_early_leaves_no_thread_behind(archive, repository):
    before = threading.active_count()
    with closing(fourview.iter_scores(archive, repository=repository)) as results:
        assert next(results).breasts.keys() == {"L", "R"}
    assert threading.active_count() <= before
