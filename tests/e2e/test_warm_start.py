"""A start that hits does no more than it must, and looks to the job like one that compiled."""

import sys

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


def test_a_job_that_never_compiles_does_not_import_the_compiler(daemon):
    code = """if True:
        import sys, torch._dynamo
        torch._dynamo.mark_static_address(torch.ones(1))  # As a static cache of transformers does.
        torch._dynamo.decorators.skip(lambda: None)
        print("torch._inductor.compile_fx" in sys.modules)
    """
    assert daemon.cli("run", "--skip-tracing", "--", sys.executable, "-c", code).stdout == "False\n"


def test_the_compile_pool_never_collects_what_it_has_imported(daemon):
    code = """if True:
        import gc
        from torch._inductor.compile_worker.subproc_pool import SubprocPool
        pool = SubprocPool(1)
        print(pool.submit(gc.get_freeze_count).result() > 100_000 > gc.get_freeze_count())
        pool.shutdown()
    """
    assert daemon.cli("run", "--", sys.executable, "-c", code).stdout == "True\n"
