"""The version-1 plan of release 0.1.0 is still served, and keeps its meaning."""

from unittest import mock

from compatibility.contents import RELEASE
from google.protobuf import json_format
from kerncache import gemm
from kerncache.gemm import _driver
from kerncache.v1 import cache_pb2
from kerncache.v1 import tuner_pb2 as pb
from support.calls import put

STORED = (RELEASE / "tune_result.pb").read_bytes()
RESULT = pb.TuneResult.FromString(STORED)


def without(*fields):
    plan = pb.TuneResult.FromString(STORED).plan
    for step in plan.steps:
        for field in fields:
            step.ClearField(field)
    return plan


def test_its_fields_keep_their_names():
    assert RESULT.plan.version == 1
    assert [step.cubin[:4] for step in RESULT.plan.steps] == [b"\x7fELF"] * 2
    assert without("cubin") == json_format.Parse((RELEASE / "plan.json").read_text(), pb.Plan())


def test_it_is_served_to_both_clients(scripted, tmp_path):
    daemon = scripted()
    (tmp_path / "configs.csv").write_text("family,block_m,block_n,block_k\nwgmma,128,128,64\n")
    command = ["tune", "128x256x4096", "--configs", tmp_path / "configs.csv", "--json"]
    problem = json_format.Parse(daemon.cli(*command).stdout, pb.TuneEvent()).result.plan.problem

    # A result's key covers the kernels' sources, so the released one goes under today's.
    cache = daemon.stub("Cache")
    [entry] = cache.List(cache_pb2.ListRequest(filter={"kind": "gemm"})).entries
    put(cache, entry.key, STORED)

    printed = json_format.Parse(daemon.cli(*command).stdout, pb.TuneEvent())
    assert printed.hit and printed.result.plan == without("cubin", "argument", "patches")
    config = pb.Config(family="WGMMA", block_m=128, block_n=128, block_k=64)
    assert gemm.tune(daemon.client(), problem, configs=[config]) == RESULT


class RecordingDriver(mock.Mock):
    """Stands in for libcuda: every call succeeds."""

    def _get_child_mock(self, **options):
        return mock.Mock(return_value=0, **options)


def test_python_launches_its_steps(monkeypatch):
    cuda = RecordingDriver()
    monkeypatch.setattr(_driver, "library", lambda: cuda)
    for cached in ("primary_context", "load_function"):
        monkeypatch.setattr(_driver, cached, getattr(_driver, cached).__wrapped__)
    plan = RESULT.plan
    spans = {
        pb.Plan.Buffer.Name(need.buffer).lower(): (need.buffer << 32, need.size)
        for need in plan.requirements
    }
    gemm.Launcher(plan).launch(**spans)

    assert [call.args[1] for call in cuda.cuModuleLoadData.mock_calls] == [
        step.cubin for step in plan.steps
    ]
    configs = [call.args[0]._obj for call in cuda.cuLaunchKernelEx.mock_calls]
    assert [(config.grid[0], config.block[0], config.shared_memory) for config in configs] == [
        (step.grid, step.block, step.shared_memory) for step in plan.steps
    ]
    maps = [patch for step in plan.steps for patch in step.patches if patch.HasField("tensor_map")]
    assert maps and [call.args[3].value for call in cuda.cuTensorMapEncodeTiled.mock_calls] == [
        (patch.buffer << 32) + patch.buffer_offset for patch in maps
    ]
