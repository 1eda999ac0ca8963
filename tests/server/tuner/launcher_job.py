"""The job that test_released_plan.py runs. Takes the recording driver, and stored results."""

import random
import struct
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

import pytest
from kerncache import Error, gemm
from kerncache.gemm import _native
from kerncache.v1 import tuner_pb2 as pb
from support.recording_driver import RecordingDriver

driver = RecordingDriver(sys.argv[1])


def spans_for(plan):
    names = {need.buffer: pb.Plan.Buffer.Name(need.buffer).lower() for need in plan.requirements}
    return {names[need.buffer]: (need.buffer << 32, need.size) for need in plan.requirements}


def launches_its_steps(plan):
    launcher, spans = gemm.Launcher(plan), spans_for(plan)
    launcher.launch(**spans)
    for step, launch in zip(plan.steps, driver.latest(len(plan.steps)), strict=True):
        assert launch.grid == step.grid
        assert (launch.block, launch.shared_memory) == (step.block, step.shared_memory)
        sent, stored = bytearray(launch.argument)[: len(step.argument)], bytearray(step.argument)
        for patch in step.patches:
            words = [(patch.buffer << 32) + patch.buffer_offset]
            words += [*patch.tensor_map.sizes[1:2], *patch.tensor_map.box[1:2]]
            struct.pack_into(f"{len(words)}Q", stored, patch.argument_offset, *words)
        assert sent == stored

    (address, size), before = spans["output"], driver.launches
    for output, message in [
        ((address, size - 1), f"OUTPUT has {size - 1} bytes"),
        ((address + 2, size), "OUTPUT is not aligned"),
        ((spans["a"][0], size), "OUTPUT overlaps A"),
        ((address, -1), "must be an address and a size"),
    ]:
        with pytest.raises(ValueError, match=message):
            launcher.launch(**spans | {"output": output})
    assert driver.launches == before


def fills_in_the_open_size(plan):
    buffers = struct.pack("PN" * 8, *(n for b in range(1, 9) for n in (b << 32, 1 << 31)))
    multiply = plan.steps[0]

    def launch(m):
        """Returns the multiply step's grid, and the words of its argument that depend on m."""
        _native.check(
            _native.library().kerncache_launch(_native.read_plan(plan), 0, m, buffers, 8, 0)
        )
        sent = driver.latest(2)[0]
        return sent.grid, [
            bytes(sent.argument)[w.argument_offset :][:4] for w in multiply.open_words
        ]

    # Two tiles along n, each split two ways, for every 128 rows.
    grid, words = launch(300)
    assert grid == 3 * 4 and (300).to_bytes(4, "little") in words
    stored = [multiply.argument[w.argument_offset :][:4] for w in multiply.open_words]
    assert launch(1024) == (multiply.grid, stored)
    with pytest.raises(Error, match="for a range"):
        gemm.Launcher(plan)


def launches_that_may_overlap_share_no_tile_counter(plan):
    plan.steps[0].argument = struct.pack("i", -1) + plan.steps[0].argument[4:]
    del plan.steps[0].patches[:]
    launcher = gemm.Launcher(plan)

    def counter(stream, capture=0):
        driver.capturing = capture
        launcher.launch(**spans_for(plan), stream=stream)
        return struct.unpack_from("i", driver.latest(2)[0].argument)[0]

    per_thread = 2
    given = [(per_thread,), (100,), (200,), (100,), (100, 7), (100, 7), (100, 8), (200,)]
    assert [counter(*each) for each in given] == [-1, 1, 2, 1, 3, 3, -1, 2]  # It has three.


def damage_is_refused_or_harmless(plan):
    for step in plan.steps:
        step.cubin = b"cubin"
    whole, chance, codes = plan.SerializeToString(), random.Random(0), set()
    for _ in range(3000):
        damaged = bytearray(whole[: chance.choice([len(whole), chance.randrange(1, len(whole))])])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        try:
            _native._read_once(bytes(damaged))
            codes.add("OK")
        except Error as error:
            codes.add(error.code)
    assert codes == {"OK", "UNIMPLEMENTED"}


plans = [pb.TuneResult.FromString(Path(path).read_bytes()).plan for path in sys.argv[2:]]
for each in plans:
    (launches_its_steps if each.version == 1 else fills_in_the_open_size)(each)
launches_that_may_overlap_share_no_tile_counter(plans[0])
damage_is_refused_or_harmless(plans[-1])
