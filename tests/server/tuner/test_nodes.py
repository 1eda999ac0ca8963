"""Tuning on nodes that share a bucket."""

import pytest
from kerncache.v1 import tuner_pb2 as pb
from support.bucket import node_options
from support.daemon import wait_until

REQUEST = pb.TuneRequest(problem=pb.Problem(dtype="BF16", matmul=pb.Matmul(m=8, n=8, k=8)))


def test_nodes_with_one_gpu_model_tune_a_problem_once(scripted, store, tmp_path):
    options = node_options(tmp_path, store.endpoint, store.new_bucket())
    first, second, late = (scripted(options=options, hold=True) for _ in range(3))
    streams = [first.stub("Tuner").Tune(REQUEST)]
    wait_until(lambda: first.counters("gemm")["lease_grants"], "the first node to begin")
    streams.append(second.stub("Tuner").Tune(REQUEST))
    wait_until(lambda: second.counters("gemm")["lease_waits"], "the second node to wait")
    first.script(hold=False)
    results = [list(stream)[-1].result for stream in streams]

    [event] = late.stub("Tuner").Tune(REQUEST)
    assert event.hit and results == [event.result] * 2
    assert second.requests("prepare") == late.requests("prepare") == []


@pytest.mark.root
def test_a_wait_for_another_node_holds_up_no_other_user(scripted, store, tmp_path):
    options = node_options(tmp_path, store.endpoint, store.new_bucket())
    stuck, daemon = scripted(options=options, hold=True), scripted(options=options)
    next(stuck.stub("Tuner").Tune(REQUEST))
    wait_until(stuck.tuned_sizes, "the other node to begin")
    next(daemon.stub_of(61001).Tune(REQUEST))
    other = pb.TuneRequest(problem=pb.Problem(dtype="BF16", matmul=pb.Matmul(m=16, n=8, k=8)))
    assert list(daemon.stub_of(61002).Tune(other))[-1].result.plan.steps
    assert daemon.tuned_sizes() == [16]
