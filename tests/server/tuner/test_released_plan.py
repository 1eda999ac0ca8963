"""The plans that earlier releases stored are still served, and keep their meaning."""

import ctypes
from unittest import mock

import pytest
from compatibility.contents import FORMAT_1, FORMAT_2
from google.protobuf import json_format
from kerncache import gemm
from kerncache.gemm import _driver
from kerncache.gemm._launcher import RangeLauncher
from kerncache.v1 import cache_pb2
from kerncache.v1 import tuner_pb2 as pb
from support.calls import put

FIXED_SIZE = [FORMAT_1 / "tune_result.pb", FORMAT_2 / "tune_result.pb"]
RANGE = FORMAT_2 / "range_tune_result.pb"
CONFIG = pb.Config(family="WGMMA", block_m=128, block_n=128, block_k=64)


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.stem}")


def read(path, without=()):
    result = pb.TuneResult.FromString(path.read_bytes())
    for step in result.plan.steps:
        for field in without:
            step.ClearField(field)
    return result


def store_as_the_only_result(daemon, path):
    """A result's key covers the kernels' sources, so the stored one goes under today's."""
    cache = daemon.stub("Cache")
    [entry] = cache.List(cache_pb2.ListRequest(filter={"kind": "gemm"})).entries
    put(cache, entry.key, path.read_bytes())


@each([*FIXED_SIZE, RANGE])
def test_its_fields_keep_their_names(path):
    plan = read(path).plan
    assert plan.version == (2 if path == RANGE else 1)
    assert [step.cubin[:4] for step in plan.steps] == [b"\x7fELF"] * 2
    as_json = path.with_name(path.name.replace("tune_result.pb", "plan.json")).read_text()
    assert read(path, ["cubin"]).plan == json_format.Parse(as_json, pb.Plan())


@each([*FIXED_SIZE, RANGE])
def test_it_is_served_to_python(scripted, path):
    client, result = (daemon := scripted()).client(), read(path)
    gemm.tune(client, result.plan.problem, configs=[CONFIG])
    store_as_the_only_result(daemon, path)
    assert gemm.tune(client, result.plan.problem, configs=[CONFIG]) == result


@each(FIXED_SIZE)
def test_it_is_served_to_the_command(scripted, tmp_path, path):
    daemon = scripted()
    (tmp_path / "configs.csv").write_text("family,block_m,block_n,block_k\nwgmma,128,128,64\n")
    command = ["tune", "128x256x4096", "--configs", tmp_path / "configs.csv", "--json"]
    daemon.cli(*command)
    store_as_the_only_result(daemon, path)
    printed = json_format.Parse(daemon.cli(*command).stdout, pb.TuneEvent())
    assert printed.hit and printed.result.plan == read(path, ["cubin", "argument", "patches"]).plan


class RecordingDriver(mock.Mock):
    """Stands in for libcuda: every call succeeds."""

    def _get_child_mock(self, **options):
        return mock.Mock(return_value=0, **options)


@pytest.fixture
def cuda(monkeypatch):
    driver = RecordingDriver()
    monkeypatch.setattr(_driver, "library", lambda: driver)
    for cached in ("primary_context", "load_function"):
        monkeypatch.setattr(_driver, cached, getattr(_driver, cached).__wrapped__)
    return driver


@each(FIXED_SIZE)
def test_python_launches_its_steps(cuda, path):
    plan = read(path).plan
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


def test_python_fills_in_a_ranges_open_size(cuda):
    plan = read(RANGE).plan
    launcher, multiply = RangeLauncher(plan), plan.steps[0]

    def launch(m):
        """Returns the multiply step's grid, and the words of its argument that depend on m."""
        cuda.cuLaunchKernelEx.reset_mock()
        launcher._enqueue([buffer << 32 for buffer in range(1, 9)], 0, m)
        config, _, [argument], _ = cuda.cuLaunchKernelEx.mock_calls[0].args
        words = [ctypes.string_at(argument + w.argument_offset, 4) for w in multiply.open_words]
        return config._obj.grid[0], words

    # Two tiles along n, each split two ways, for every 128 rows.
    grid, words = launch(300)
    assert grid == 3 * 4 and (300).to_bytes(4, "little") in words
    stored = [multiply.argument[w.argument_offset :][:4] for w in multiply.open_words]
    assert launch(1024) == (multiply.grid, stored)
