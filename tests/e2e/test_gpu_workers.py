"""What only a GPU makes a worker do."""

import pytest
from support.workers import through_kerncache

pytestmark = pytest.mark.gpu


def test_no_kind_of_tuning_is_done_twice(daemon, workers):
    env = through_kerncache(daemon)
    cold = workers.run("gpu_tuning.py", env=env)
    assert cold.report["timed"]
    stages = {key.name.partition("/")[0] for key in daemon.client().list_keys(kind="autotune")}
    assert stages >= {"triton", "padding", "descent"}

    started = [workers.start("gpu_tuning.py", env=env | {"RANK": rank}) for rank in (0, 1)]
    warm, other_rank = (worker.finish() for worker in started)
    assert warm.work == {}
    assert other_rank.work == {"graph_compile": 1}
    for outcome in (warm, other_rank):
        assert not outcome.report["timed"]
        assert outcome.report["block"] == cold.report["block"]
        assert outcome.events["winners"] == cold.events["winners"]


def test_compile_subprocesses_may_be_forked(daemon, workers):
    env = through_kerncache(daemon) | {"TORCHINDUCTOR_WORKER_START": "fork"}
    assert workers.run("small.py", env=env).work["graph_compile"] == 1
    assert workers.run("small.py", env=env).work == {}
