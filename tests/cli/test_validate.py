import csv
import json
import subprocess
import sys

import polars
import pytest
from sklearn.metrics import roc_auc_score

import fourview as api
from tests.support.browser import chromium
from tests.support.commands import fourview, json_lines
from tests.support.phantoms import changed, exam, save
from tests.support.registry import write_programme

SCORES = """patient_id,accession,L_score,R_score,L_flagged,R_flagged,L_reason,device_model
1,A1,0.9,0.1,True,False,,<b>one</b>
2,A2,0.2,0.3,False,False,,two
3,A3,,,,,no usable LCC image,two
4,A4,,0.1,,False,no usable LCC image,two
5,A5,0.2,0.6,False,True,,two
6,A6,0.2,0.05,False,False,,TWO
"""
OUTCOMES = "accession,side,cancer\nA1,L,1\nA2,,0\nA3,R,1\nA4,L,1\nA6,,0\nA9,L,1\n"


@pytest.fixture
def worked(tmp_path):
    (tmp_path / "s.csv").write_text(SCORES)
    (tmp_path / "o.csv").write_text(OUTCOMES)
    return "validate", tmp_path / "s.csv", "--outcomes", tmp_path / "o.csv", "--out", tmp_path / "out"


def test_every_exam_and_cancer_is_accounted_for(worked, tmp_path):
    (found,) = json_lines(*worked)
    assert (found["exams"], found["cancers"], found["auc"], found["per_breast"]["count"]) == (4, 2, 0.5, 7)
    flow = found["flow"]
    assert [(loss["stage"], loss["exams"], loss["cancers"]) for loss in flow["losses"]] == [
        ("not_scored", 1, 1),
        ("unmatched", 1, 0),
    ]
    assert flow["unscored_cancers"] == flow["cancers_in_unscored_breasts"] == flow["unmatched_cancers"] == 1
    assert list(found["subgroups"]["device_model"]) == ["<b>one</b>", "two"]
    listed = tmp_path / "out/validated_exams.csv"
    stages = [row["stage"] for row in csv.DictReader(listed.read_text().splitlines())]
    assert stages == ["used", "used", "not_scored", "used", "unmatched", "used"]
    assert listed.stat().st_mode & 0o777 == (tmp_path / "out/report.html").stat().st_mode & 0o777 == 0o600

    with chromium() as browser:
        page, requests = browser.new_page(), []
        page.on("request", requests.append)
        page.goto((tmp_path / "out/report.html").as_uri())
        warning = page.get_by_text("Exams with cancer that got no score, and are in no figure: 1.")
        assert warning.bounding_box()["y"] < page.viewport_size["height"] / 2
        assert (len(requests), page.locator("svg").count(), page.locator("b").count()) == (1, 4, 0)


def test_it_needs_only_the_base_install(worked):
    blocked = (
        "import sys; sys.modules.update(dict.fromkeys(('torch', 'matplotlib', 'sklearn', 'scipy', 'polars')))"
    )
    script = f"{blocked}; from fourview_cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *worked], capture_output=True, text=True)
    assert "6 exams, 5 scored, 4 used" in done.stdout, done.stderr
    assert "Rows are matched to exams by accession." in done.stdout


def test_a_value_that_few_patients_share_is_not_shown(worked, tmp_path):
    exams = (f"{n // 5},A{n},0.{n + 1},0.1,{n % 2}\n" for n in range(60))  # five of each patient
    (tmp_path / "s.csv").write_text("mrn,accession,L_score,R_score,shadow_agrees\n" + "".join(exams))
    rows = (f"A{n},{n % 2},Dupont{n // 5},{'Leeds' if n < 50 else 'Hamlet'}\n" for n in range(60))
    (tmp_path / "o.csv").write_text("accession,cancer,Nom,town\n" + "".join(rows))
    (found,) = json_lines(*worked)
    assert {column: list(groups) for column, groups in found["subgroups"].items()} == {
        "town": ["Leeds", "rare values"]
    }
    assert "Dupont" not in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("o.csv", "accession,cancer\nA1,1", "lists cancers only; give --unlisted-negative"),
        ("o.csv", "accession,cancer\nB1,0", "no accession is in both"),
        ("s.csv", SCORES + SCORES.splitlines()[1], "row 8: the same exam is in row 2"),
        ("s.csv", SCORES.replace("0.9", "high"), "row 2: left_score is 'high'"),
    ],
)
def test_what_would_mislead_is_refused(worked, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    assert message in fourview(*worked, fails=True).stderr


def test_subgroups_and_pairs_agree_with_scikit_learn(tmp_path):
    scores, outcomes = write_programme(tmp_path, 400, prevalence=0.2, devices=2)
    table = polars.read_csv(scores)
    worse = table.select("accession", "patient_id", score="left_score").reverse().head(300)
    worse.write_csv(tmp_path / "left.csv")
    first, second = json_lines(
        "validate", scores, tmp_path / "left.csv", "--outcomes", outcomes, "--out", tmp_path
    )
    assert list(first["subgroups"]) == ["age", "density", "manufacturer", "device_model", "site"]
    assert [each["other"] for each in second["comparisons"]] == [str(scores), "the radiologists (recalled)"]

    labels = polars.read_csv(outcomes).group_by(accession="Accession").agg(polars.max("Cancer", "Recalled"))
    rows = table.join(labels, on="accession").sort("study_uid").drop_nulls("score")
    earlier = labels.filter(Cancer=1)["accession"].str.slice(1).cast(int)
    after_diagnosis = [f"A{number + 1}" for number in earlier if number % 2 == 0]
    rows = rows.filter(~polars.col("accession").is_in(after_diagnosis) | (polars.col("Cancer") == 1))
    assert first["auc"] == pytest.approx(roc_auc_score(rows["Cancer"], rows["score"]), abs=1e-4)
    fifties = rows.filter(polars.col("age").is_between(50, 59))
    found = first["subgroups"]["age"]["50 to 59"]["per_exam"]["metrics"]["auc"]["value"]
    assert found == pytest.approx(roc_auc_score(fifties["Cancer"], fifties["score"]), abs=1e-4)
    found = first["comparisons"][0]["per_exam"]["theirs"]["recall_rate"]["value"]
    assert found == pytest.approx(rows["Recalled"].mean(), abs=1e-4)
    shared = rows.filter(polars.col("accession").is_in(worse["accession"].to_list()))
    ours, theirs = (roc_auc_score(shared["Cancer"], shared[name]) for name in ("left_score", "score"))
    found = second["comparisons"][0]["per_exam"]["difference"]["auc"]["value"]
    assert found == pytest.approx(ours - theirs, abs=1e-4)


def test_each_format_that_score_writes_is_validated_alike(repository, tmp_path):
    for number, lesions in enumerate(("L", "", "")):
        images = [changed(image, PatientID=f"00{number + 1}") for image in exam(lesions).values()]
        save(images, tmp_path / "archive")
    files = [tmp_path / f"scores.{suffix}" for suffix in ("csv", "parquet", "jsonl")]
    for path in files:
        api.write_scores(tmp_path / "archive", path, repository=repository)
    (tmp_path / "o.csv").write_text("MRN,Side\n1,Left\n")
    found = json_lines(
        "validate", *files, "--outcomes", tmp_path / "o.csv", "--out", tmp_path, "--unlisted-negative"
    )
    assert len({json.dumps([f["per_exam"], f["per_breast"], f["models"], f["demo"]]) for f in found}) == 1
    assert (found[0]["exams"], found[0]["cancers"], found[0]["demo"]) == (3, 1, True)
