"""Times two functions on the GPU, side by side.

A sample is one replay of a CUDA graph of back-to-back calls. Each call has random operands of its
own, and together they fill L2 at least twice. The two sides alternate, and each figure is a median.
"""

import math
import statistics

import torch

ROUNDS = 21
SAMPLE_SECONDS = 1e-3


def timed(launch):
    """Returns a function that gives the seconds of what was launched, once the GPU is done."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    launch()
    end.record()
    return lambda: start.elapsed_time(end) / 1e3


def capture(function, sets):
    """Keeps the outputs until the end, so that each call gets one of its own."""
    graph, outputs = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        outputs.extend(function(*operands) for operands in sets)
    return graph


def operand_sets(ours, theirs, make_operands):
    """Returns those for one sample, after checking that the two sides agree."""
    sets = [make_operands()]
    result, expected = ours(*sets[0]), theirs(*sets[0]).float()
    assert (result - expected).norm() < 1e-2 * expected.norm()
    size = sum(tensor.nbytes for tensor in (*sets[0], result))
    l2_size = torch.cuda.get_device_properties().L2_cache_size
    once = timed(capture(ours, sets * 4).replay)
    torch.cuda.synchronize()
    count = max(2 * l2_size / size, 4 * SAMPLE_SECONDS / once(), 2)
    return sets + [make_operands() for _ in range(1, min(math.ceil(count), 256))]


def time_side_by_side(ours, theirs, make_operands):
    """Returns the microseconds of each side."""
    sets = operand_sets(ours, theirs, make_operands)
    graphs = [capture(ours, sets), capture(theirs, sets)]
    samples = [], []
    for turn in range(ROUNDS + 2):
        for side in (turn % 2, 1 - turn % 2):
            samples[side].append(timed(graphs[side].replay))
    torch.cuda.synchronize()
    our_times, their_times = ([s() / len(sets) * 1e6 for s in side[2:]] for side in samples)
    # At the power limit the clock moves in steps of up to a tenth. The two sides' own medians could
    # fall on either side of one, so only neighboring samples are compared.
    ratio = statistics.median(a / b for a, b in zip(their_times, our_times, strict=True))
    our_time = statistics.median(our_times)
    return our_time, our_time * ratio
