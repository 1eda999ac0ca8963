"""A job that limits a search, or judges it in its own way, does not get another job's winner."""

import pytest
from support.workers import through_kerncache


@pytest.mark.every_release
def test_a_jobs_own_measure_and_limits_decide(daemon, workers):
    report = workers.run("simulated_tuning.py", "--limits", env=through_kerncache(daemon)).report
    assert [each.partition(",")[0] for each in report["ranked"]] == ["XBLOCK: 1", "XBLOCK: 128"]
    assert report["timed_under_limits"] > 0
