"""A start that hits does no more than it must, and looks to the job like one that compiled."""

from support.leaks import PLANTED, find_leaks
from support.workers import WHOLE_EXIT, through_kerncache


def test_a_hit_skips_the_work_and_leaves_the_same_traces(daemon, workers):
    env = through_kerncache(daemon) | WHOLE_EXIT | {"KERNCACHE_SKIP_TRACING": 1}
    env |= {"API_KEY": PLANTED["API_KEY"]}
    env |= {"TORCHINDUCTOR_VEC_ISA_OK": 1, "TORCHINDUCTOR_COMPILE_THREADS": 2}
    cold, warm = (workers.run("warm_start.py", env=env).report for _ in range(2))
    assert cold["work"] == dict.fromkeys(cold["work"], True)
    assert warm["work"] == dict.fromkeys(cold["work"], False)
    assert cold["full_collections"] == warm["full_collections"] == 0
    assert warm["visible"] == cold["visible"]
    assert warm["visible"]["graph_breaks"] == [True]
    assert find_leaks(daemon, ["frame", "digest"]) == {}
