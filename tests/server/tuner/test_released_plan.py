"""The plans that earlier releases stored are still served, and keep their meaning."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from compatibility.contents import FORMAT_1, FORMAT_2
from google.protobuf import json_format
from kerncache import gemm
from kerncache.v1 import cache_pb2
from kerncache.v1 import tuner_pb2 as pb
from support import recording_driver
from support.calls import put
from support.daemon import BIN_DIR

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


@pytest.mark.parametrize("program", [BIN_DIR / "kerncache", "absent"], ids=["found", "built"])
def test_the_launcher_runs_them(tmp_path, program):
    """The Python package alone finds it beside the command, or else builds it."""
    if program != "absent" and (BIN_DIR.parent / "libexec").exists():
        pytest.skip("the wheel has its launcher in the Python package")
    job = [sys.executable, Path(__file__).with_name("launcher_job.py")]
    environment = os.environ | {"KERNCACHE_PROGRAM": str(program)}
    environment |= {"CXX": "g++ -fsanitize=undefined" if program == "absent" else "false"}
    command = [*job, recording_driver.build(tmp_path), *FIXED_SIZE, RANGE]
    subprocess.run(command, env=environment | {"UBSAN_OPTIONS": "halt_on_error=1"}, check=True)
