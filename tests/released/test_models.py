"""The released repository, journal and indexes."""

import json

import pytest

import fourview
from tests.released.answers import ROUNDING, assert_holds, recorded
from tests.released.observing import score_into_journal
from tests.support import commands, service
from tests.support.commands import json_lines


def scores(stored, **options):
    """Return the results for the stored studies, with relative paths as they are recorded."""
    results = fourview.score("studies", **options)
    return [json.loads(result.model_dump_json().replace(f"{stored}/", "")) for result in results]


def test_the_repository_gives_the_same_results(stored):
    assert_holds(scores(stored, repository="repository"), recorded("repository")["active"], ROUNDING)


def test_triton_serves_the_repository(stored):
    with service.triton(stored / "repository") as triton:
        results = scores(stored, engine=f"grpc://127.0.0.1:{triton.grpc}")
    assert_holds(results, recorded("repository")["active"], ROUNDING)


def test_the_earlier_version_can_be_rolled_back_to(stored):
    commands.fourview("rollback", "dualview", "--repository", "repository")
    assert_holds(scores(stored, repository="repository"), recorded("repository")["rolled_back"], ROUNDING)


def test_the_journal_resumes_without_scoring(stored):
    expected = recorded("journal")
    assert score_into_journal(stored).resumed == len(expected)
    lines = (stored / "scores.jsonl").read_text().splitlines()
    assert_holds([json.loads(line) for line in lines], expected)
    assert [json.loads(line)["patient_id"] for line in lines] == [f"STORED-{n}" for n in range(1, 6)]


@pytest.mark.parametrize("signature", ["dualview", "curvelet"])
def test_an_index_gives_the_same_cases(stored, signature):
    found = json_lines("similar", "query", f"indexes/{signature}.db", "studies", "--repository", "repository")
    assert_holds(found, recorded("indexes")[signature])


def test_an_index_still_grows(stored):
    options = ["--data", "manifest.csv", "--repository", "repository"]
    assert "Added 9 breasts" in commands.fourview("similar", "build", "indexes/dualview.db", *options).stdout
