"""When kerncache.torch asks the daemon. With no GPU, a plan stands in for its launcher."""

import kerncache.torch as kt
import pytest
from kerncache.gemm import Matmul, Problem, _plan_cache
from support.daemon import wait_until


@pytest.fixture
def connect(scripted, monkeypatch):
    monkeypatch.setattr(_plan_cache, "RangeLauncher", lambda plan, device: plan)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda device: "Scripted H100")

    def start(**script):
        daemon = scripted(**script)
        monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
        return daemon

    yield start
    kt.configure()


def fetch(m=8):
    problem = Problem(dtype="BF16", matmul=Matmul(m=m, n=8, k=8))
    return _plan_cache.kernels.fetch(m, 0, (m, 8), lambda: problem)


@pytest.mark.parametrize("max_wait", [0, 0.1])
def test_pytorch_stands_in_while_the_job_runs(connect, max_wait):
    daemon = connect(hold=True)
    kt.configure(max_wait=max_wait)
    assert fetch() is None
    daemon.script(hold=False)
    kernel = wait_until(fetch, "the kernel")
    daemon.stop()
    assert fetch() is kernel
    assert fetch(m=9) is None


def test_cublas_is_used_where_it_won_unless_that_is_ruled_out(connect):
    connect(cublas=1)
    kt.configure()
    assert fetch() is None
    kt.configure(allow_cublas=False)
    assert fetch().shape == (8, 8)


def test_a_refused_problem_is_not_asked_for_again_at_once(connect):
    daemon = connect(plans={"mma": "wrong"})
    kt.configure()
    assert fetch() is None
    assert fetch() is None
    assert len(daemon.requests("prepare")) == 1


def test_a_bad_setting_does_not_keep_kernels_away(connect, monkeypatch):
    connect()
    monkeypatch.setenv("KERNCACHE_TIMEOUT", "soon")
    kt.configure()
    assert fetch().shape == (8, 8)
