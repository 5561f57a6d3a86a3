from tests.support.faults import run_faults


def test_one_fault_of_each_kind_loses_nothing(repository, tmp_path):
    counts = run_faults(repository, tmp_path, faults=10)
    assert counts["reports"] >= counts["studies"] >= 3
    assert counts["disk full"] == counts["no file handles"] == counts["gateway killed"] == 1
