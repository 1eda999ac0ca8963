"""Unmodified PyTorch and Triton, without the plug-in, over the Redis protocol."""

from support.workers import through_redis


def test_pytorch_compiles_once_and_hits_after_a_restart(daemon, workers):
    env = through_redis(daemon.redis_socket) | {"TORCHINDUCTOR_VEC_ISA_OK": "1"}
    started = [workers.start("small.py", env=env) for _ in range(2)]
    assert sum(worker.finish().work.get("graph_compile", 0) for worker in started) == 1

    daemon.restart()
    warm = workers.run("small.py", env=env)
    assert warm.report["fxgraph_cache_hit"] == warm.report["autograd_cache_hit"] == 1
    assert "graph_compile" not in warm.work
    assert warm.messages == []
