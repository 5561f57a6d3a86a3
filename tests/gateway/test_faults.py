from tests.support.faults import run_faults


def test_a_short_fault_run_loses_nothing(repository, tmp_path):
    counts = run_faults(repository, tmp_path, kills=6)
    assert counts["revisions"] >= counts["studies"] >= 3
    assert counts["disk full"] == counts["destination away"] == 1
