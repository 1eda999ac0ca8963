"""One user's long jobs and own configs cost the other users nothing."""

import itertools

import pytest
from kerncache.v1 import cache_pb2
from kerncache.v1 import tuner_pb2 as pb
from support.calls import names, put
from support.daemon import wait_until

pytestmark = pytest.mark.root

ALICE, BOB = 61001, 61002
SIZES = [16, 32, 64, 128]
CONFIGS = [
    pb.Config(family="MMA", block_m=m, block_n=n, block_k=k, num_warps=warps, split_k=1)
    for m, n, k, warps in itertools.product(SIZES, SIZES, SIZES[:3], [1, 2, 4, 8])
]


def request(m, configs=(), **rest):
    problem = pb.Problem(dtype="BF16", matmul=pb.Matmul(m=m, n=512, k=512))
    return pb.TuneRequest(problem=problem, configs=configs, **rest)


def tune(stub, *args):
    return list(stub.Tune(request(*args)))[-1].result


def jobs(stub):
    return stub.ListJobs(pb.ListJobsRequest()).jobs


def test_a_long_job_pauses_for_anothers_first_and_then_goes_on(scripted):
    daemon = scripted(delays={"measure": 0.5}, plans={"64x32x32 warps=4": 50})
    alice, bob = daemon.stub_of(ALICE), daemon.stub_of(BOB)
    long_job = alice.Tune(request(512, CONFIGS))
    wait_until(lambda: daemon.requests("measure"), "the long job to begin")
    assert tune(bob, 640, CONFIGS[-1:]).plan.steps
    [job] = jobs(alice)
    assert 0 < job.done < job.candidates

    daemon.script(delays={})
    result = list(long_job)[-1].result
    assert (result.timings[0].config.block_n, result.timings[0].microseconds) == (32, 50)
    assert result.measured == sum(timing.microseconds > 0 for timing in result.timings) > 100
    assert daemon.tuned_sizes()[:3] == [512, 640, 512]


def test_a_users_own_jobs_do_not_pause_one_another(scripted):
    daemon = scripted(delays={"measure": 0.5})
    alice = daemon.stub_of(ALICE)
    next(alice.Tune(request(512, CONFIGS[-8:], no_wait=True)))
    tune(alice, 640, CONFIGS[-1:])
    assert daemon.tuned_sizes() == [512, 640]


def test_a_job_that_is_cancelled_while_paused_leaves_the_other_alone(scripted):
    daemon = scripted(delays={"measure": 0.5})
    alice, bob = daemon.stub_of(ALICE), daemon.stub_of(BOB)
    paused = next(alice.Tune(request(512, CONFIGS, no_wait=True))).job
    other = bob.Tune(request(640, CONFIGS[-2:]))
    wait_until(lambda: 640 in daemon.tuned_sizes(), "the pause")
    alice.CancelJob(pb.CancelJobRequest(id=paused.id))
    assert list(other)[-1].result.measured == 2
    assert tune(alice, 768, CONFIGS[-1:]).plan.steps
    assert daemon.tuned_sizes()[-2:] == [640, 768]
    assert daemon.stop() == 0


def test_the_daemon_stops_with_a_job_paused(scripted):
    daemon = scripted(delays={"measure": 0.5})
    for uid, m in (ALICE, 512), (BOB, 640):
        next(daemon.stub_of(uid).Tune(request(m, CONFIGS, no_wait=True)))
    wait_until(lambda: 640 in daemon.tuned_sizes(), "the pause")
    assert daemon.stop() == 0


def test_nobody_waits_behind_anothers_compiles_and_cancelling_withdraws_them(scripted):
    daemon = scripted(gpus=["H100"] * 2, delays={"compile": 1})
    alice, bob = daemon.stub_of(ALICE), daemon.stub_of(BOB)
    job = next(alice.Tune(request(512, CONFIGS, no_wait=True))).job
    wait_until(lambda: daemon.requests("compile"), "the compiles to begin")
    # The last in her line.
    assert tune(bob, 640, CONFIGS[-1:]).plan.steps
    alice.CancelJob(pb.CancelJobRequest(id=job.id))

    daemon.script(delays={})
    assert tune(alice, 768, CONFIGS).compiled > 0


def test_cubins_for_a_users_own_configs_lie_in_that_users_namespace(scripted):
    daemon = scripted()
    alice, cache = daemon.stub_of(ALICE), daemon.stub_of(ALICE, "Cache")
    compiled = tune(alice, 512, CONFIGS[-2:]).compiled
    assert len(names(cache, kind="cubin")) == compiled == 3
    assert not names(cache, kind="cubin", namespace="@tuned")
    assert tune(alice, 640, CONFIGS[-2:]).compiled == 0

    # Those of the daemon's own choice are everybody's.
    compiled = tune(alice, 768).compiled
    assert len(names(cache, kind="cubin", namespace="@tuned")) == compiled > 3


@pytest.mark.parametrize("max_variants", [0, 4])
def test_a_cubin_that_a_user_wrote_is_never_run(scripted, max_variants):
    daemon = scripted()
    alice, cache = daemon.stub_of(ALICE), daemon.stub_of(ALICE, "Cache")
    first = tune(alice, 512, CONFIGS[-1:])
    for entry in cache.List(cache_pb2.ListRequest(filter={"kind": "cubin"})).entries:
        put(cache, entry.key, b"her own code", max_variants=max_variants)
    second = tune(alice, 640, CONFIGS[-1:])
    assert second.compiled == first.compiled
    assert second.plan.steps[0].cubin == first.plan.steps[0].cubin
