import csv
import json
import os
import pty
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import polars
import pytest

import fourview as api
from fourview.archive.journal import Journal
from fourview.engines.runtimes import available_precisions
from tests.core.archive.conftest import STUDIES
from tests.support.commands import FOURVIEW, fourview, wait_for
from tests.support.phantoms import changed, exam, retake, save
from tests.support.versions import add_version


@pytest.fixture(scope="module")
def expected(archive, repository):
    return api.score(str(archive), repository=str(repository))


@pytest.fixture
def few(tmp_path):
    for lesions in ("", "L", "R"):
        save(list(exam(lesions).values()), tmp_path / "few")
    return tmp_path / "few"


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_strewn_files_make_whole_studies_with_the_scores_that_each_gets_alone(expected, repository):
    assert sorted(result.status for result in expected) == ["partial", *["scored"] * (STUDIES - 1)]
    assert len({result.breasts["L"].logit for result in expected}) > STUDIES / 2
    whole = [r for r in expected if r.status == "scored" and "\ufffd" not in r.model_dump_json()]
    rounding = 0.03 if "f16" in available_precisions() else 1e-4  # a GPU's depends on the batch
    for result in whole[::15]:
        (alone,) = api.score([stack[0].path for stack in result.views.values()], repository=repository)
        for side, breast in alone.breasts.items():
            assert breast.logit == pytest.approx(result.breasts[side].logit, abs=rounding)


def test_every_format_holds_the_same_results(archive, repository, expected, tmp_path):
    done = fourview("score", archive, "--repository", repository, "-o", tmp_path / "out.jsonl")
    assert f"{STUDIES - 1} scored" in done.stdout and f"Scoring studies ({STUDIES})" in done.stderr
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [api.Result.model_validate_json(line) for line in lines] == expected

    for name in ("out.CSV", "out.parquet"):
        shutil.copy(tmp_path / "out.jsonl.journal", tmp_path / f"{name}.journal")
        assert api.write_scores(archive, tmp_path / name, repository=repository).resumed == STUDIES - 1
    wanted = [
        (r.study_uid, r.breasts["L"].score, r.breasts["R"].score, r.breasts["R"].flagged) for r in expected
    ]
    columns = ["study_uid", "left_score", "right_score", "right_flagged"]
    assert polars.read_parquet(tmp_path / "out.parquet").select(columns).rows() == wanted
    typed = polars.read_csv(tmp_path / "out.CSV", schema_overrides={"study_uid": polars.String})
    assert typed.select(columns).rows() == wanted and typed["demo"].all()

    skipped = read_csv(tmp_path / "out.parquet.skipped.csv")
    assert [row["path"].rpartition("/")[2] for row in skipped[:2]] == ["=notes.txt", "caf\ufffd.dcm"]
    assert [(bool(row["study_uid"]), "bytes, not" in row["reason"]) for row in skipped[2:]] == [(True, True)]
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_job_resumes(archive, repository, expected, tmp_path, number):
    output, partial = tmp_path / "out.jsonl", tmp_path / "out.jsonl.partial"
    command = [FOURVIEW, "score", archive, "--repository", repository, "-o", output]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        wait_for(lambda: partial.exists() and partial.read_text().count("\n") >= 6)
        job.send_signal(number)
        assert "Traceback" not in job.stderr.read()
    assert job.returncode and not output.exists()
    summary = api.write_scores(archive, output, repository=repository)
    assert 5 <= summary.resumed < STUDIES - 1
    assert [api.Result.model_validate_json(line) for line in output.read_text().splitlines()] == expected


def test_a_second_run_scores_what_has_changed(few, repository, tmp_path):
    def resumed():
        return api.write_scores(few, few / "out.csv", repository=models).resumed

    models, images = shutil.copytree(repository, tmp_path / "models"), exam()
    (path, *_) = save(list(images.values()), few)
    assert [resumed(), resumed()] == [0, 4]
    save([retake(images["LCC"], "L")], few)
    assert resumed() == 3
    before = path.stat()
    changed(images["LCC"], PatientID="OTHER-ID0").save_as(path, enforce_file_format=True)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert resumed() == 3 and "not_scored" in [row["status"] for row in read_csv(few / "out.csv")]
    add_version(models, threshold=0.0)
    assert resumed() == 0 and "False" not in [row["left_flagged"] for row in read_csv(few / "out.csv")]
    assert read_csv(few / "out.csv.skipped.csv") == []  # nor are the job's own files listed


def test_only_the_jobs_own_files_are_left_out(few, repository):
    api.write_scores(few, few / "out.csv", repository=repository)
    (few / "out.csv_old").write_text("damaged")
    summary = api.write_scores(few.iterdir(), few / "out.csv", repository=repository)
    assert (summary.resumed, summary.skipped_files) == (3, 1)


def test_manifest_studies_keep_their_patients_and_a_bad_row_stops_nothing(repository, tmp_path):
    rows = [f"p1,1,{name},L,CC" for name in ("x" * 300, "a\0b")]
    views = exam()
    paths = save(list(views.values()), tmp_path)
    rows += [f"p2,1,{path},{view[0]},{view[1:]}" for view, path in zip(views, paths, strict=True)]
    (tmp_path / "m.csv").write_text("\n".join(["patient_id,study_id,path,laterality,view", *rows]))
    api.write_scores(tmp_path / "m.csv", tmp_path / "out.csv", repository=repository)
    found = [(row["patient_id"], row["status"]) for row in read_csv(tmp_path / "out.csv")]
    assert found == [("p1", "not_scored"), ("p2", "scored")]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.jsonl"])
def test_a_row_can_be_joined_to_a_registry_and_is_private(repository, tmp_path, name):
    header = {"PatientID": "007", "AccessionNumber": "A1", "StudyDate": "20250403", "PatientName": "Doe^Jane"}
    header |= {"PatientBirthDate": "19700404", "Manufacturer": "Acme", "ManufacturerModelName": "M 3"}
    save([changed(image, **header) for image in exam("R").values()], tmp_path / "in")
    (result,) = api.score(tmp_path / "in", repository=repository)
    wanted = {"patient_id": "007", "accession": "A1", "study_date": "20250403", "age": 54}
    wanted |= {"manufacturer": "Acme", "device_model": "M 3", "image_kind": "conventional"}
    wanted["score"] = max(breast.score for breast in result.breasts.values())
    read = {
        "out.csv": read_csv,
        "out.parquet": lambda path: polars.read_parquet(path).to_dicts(),
        "out.jsonl": lambda path: [json.loads(path.read_text())],
    }[name]
    for resumed in (0, 1):
        assert api.write_scores(tmp_path / "in", tmp_path / name, repository=repository).resumed == resumed
        (row,) = read(tmp_path / name)
        assert all(str(row[column]) == str(value) for column, value in wanted.items()), row
        assert "Doe" not in str(row)
        assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("out.*")] == [0o600] * 3
        for path in tmp_path.glob("out.*"):
            path.chmod(0o644)


def test_a_study_uid_stays_text(repository, tmp_path):
    save([changed(image, StudyInstanceUID="=1+1") for image in exam().values()], tmp_path / "in")
    api.write_scores(tmp_path / "in", tmp_path / "out.csv", repository=repository)
    assert read_csv(tmp_path / "out.csv")[0]["study_uid"] == "'=1+1"


def test_no_file_is_lost_to_a_mistake(few, repository, engine, tmp_path):
    def refusal(output, paths=few):
        with pytest.raises(api.FourviewError) as caught:
            api.write_scores(paths, folder / output, repository=repository)
        return str(caught.value)

    (folder := tmp_path / "out").mkdir()
    (folder / "labels.csv").write_text("mine")
    assert "exists" in refusal("labels.csv") and (folder / "labels.csv").read_text() == "mine"
    assert ".csv or .parquet or .jsonl" in refusal("out.xlsx")
    assert "no such file" in refusal("out.csv", tmp_path / "nowhere")
    assert [path.name for path in folder.iterdir()] == ["labels.csv"]
    assert "no such folder" in refusal("nowhere/out.csv")
    assert "not a DICOM file" in refusal("none.csv", folder)
    (folder / "odd.csv.journal").mkdir()
    assert "odd.csv.journal" in refusal("odd.csv")

    api.write_scores(few, folder / "out.csv", repository=repository)
    with closing(Journal(folder / "out.csv.journal", engine.cards)):
        assert "another job is using it" in refusal("out.csv")
    with closing(sqlite3.connect(folder / "out.csv.journal")) as journal:
        journal.execute("PRAGMA user_version=2")
    assert "later fourview" in refusal("out.csv")
    assert len(read_csv(folder / "out.csv")) == 3


def test_a_progress_bar_leaves_piped_results_alone(few, repository):
    screen, terminal = pty.openpty()
    command = [FOURVIEW, "score", few, "--repository", repository, "--json"]
    environment = {"TERM": "xterm", "PATH": os.environ["PATH"]}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, check=True)
    assert [json.loads(line)["status"] for line in done.stdout.splitlines()] == ["scored"] * 3
    assert b"Scoring studies" in os.read(screen, 2**16)
    os.close(screen)
    os.close(terminal)
