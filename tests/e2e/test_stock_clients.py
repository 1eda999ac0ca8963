"""Unmodified PyTorch and Triton, without the plug-in, over the Redis protocol."""

from support.calls import free_address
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


def test_tritons_redis_backend_hits(start_daemon, workers):
    address = free_address()  # The backend knows neither Unix sockets nor passwords.
    start_daemon("--redis-listen", address, "--insecure-tcp")
    env = {
        "TRITON_CACHE_MANAGER": "triton.runtime.cache:RemoteCacheManager",
        "TRITON_REMOTE_CACHE_BACKEND": "triton.runtime.cache:RedisRemoteCacheBackend",
        "TRITON_REDIS_HOST": "127.0.0.1",
        "TRITON_REDIS_PORT": address.partition(":")[2],
    }
    cold, warm = (workers.run("plain_triton.py", "--stock-redis", env=env) for _ in range(2))
    assert cold.work["triton_compile"] == 1
    assert (warm.work, warm.report) == ({}, cold.report)
