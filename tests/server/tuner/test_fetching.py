"""When kerncache.torch asks the daemon. With no GPU, nothing is launched."""

import kerncache.torch as kt
import pytest
import torch
from kerncache.gemm import Config, _plan_cache, _table
from kerncache.gemm._plan_cache import Call
from kerncache.torch import _matmul
from support.daemon import wait_until
from support.gemms import pretend_hopper

installed = {}


@pytest.fixture
def connect(scripted, monkeypatch):
    pretend_hopper("Scripted H100", monkeypatch.setattr)
    monkeypatch.setattr(_table.Plans, "install", lambda _, r, plan, __: installed.update({r: plan}))
    installed.clear()

    def start(**script):
        daemon = scripted(**script)
        monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
        return daemon

    yield start
    kt.configure()


def fetch(m=8):
    """Returns the plan that would run."""
    a, cache = torch.empty(m, 8, dtype=torch.bfloat16), _plan_cache.cache
    own = _matmul.describe(a, a.new_empty(8, 8).T, None, "none")
    cache.fetch(cache.add_route(m, a, lambda: Call(own, (m, 8))))
    return installed.get(own) or next((p for r, p in installed.items() if r.covers(own)), None)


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
    assert fetch().steps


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
    assert fetch().steps


def test_200_lengths_start_at_most_12_jobs_and_stored_plans_are_still_used(connect):
    daemon = connect()
    kt.configure(configs=[Config(block_m=16, block_n=16, block_k=16, split_k=1)])
    plans = [fetch(m) for m in range(1, 4000, 20)]
    assert daemon.counters("gemm")["puts"] == 8 + 3
    assert [plan.version for plan in plans] == [1] * 8 + [2] * 192
    assert [bool(fetch(m)) for m in (5000, 9000)] == [True, False]

    kt.configure(configs=[Config(block_m=16, block_n=16, block_k=16, split_k=1)])
    installed.clear()
    assert [fetch(m).version for m in (*range(2, 10), 21)] == [1] * 9


def test_a_frozen_process_starts_no_job(connect, monkeypatch):
    daemon = connect()
    kt.configure()
    plan = fetch()
    monkeypatch.setenv("KERNCACHE_FREEZE_GEMMS", "1")
    kt.configure()
    installed.clear()
    assert (fetch(), fetch(m=9), daemon.tuned_sizes()) == (plan, None, [8])
