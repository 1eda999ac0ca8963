"""Which products --gemms has tuned."""

import random

import pytest
from kerncache.gemm._dispatch.start_watch import StartWatch
from kerncache.gemm._dispatch.tuning_policy import TuningPolicy
from kerncache.gemm._ranges import range_around
from kerncache.gemm._signature import (
    FIELD_K,
    FIELD_M,
    MATMUL,
    NO_FIELD,
    MatmulSignature,
    Request,
)
from kerncache.gemm._table import Usage


def product(m, n, k, layout, batch=1):
    a = (k, 1) if layout[0] == "n" else (1, m)
    b = (n, 1) if layout[1] == "n" else (1, k)
    return MatmulSignature(MATMUL, 0, 1, 1, batch, m, n, k, 0, *a, 0, 0, *b, 0, 0)


def forward(tokens, calls=1):
    return [Usage(product(tokens, 3072, 768, "nt"), FIELD_M, calls, 0)]


def training(tokens):
    to_input = Usage(product(tokens, 768, 3072, "nn"), FIELD_M, 1, 0)
    return [*forward(tokens), to_input, Usage(product(3072, 768, tokens, "tn"), FIELD_K, 1, 0)]


def asked_for(steps, seconds_per_step):
    demand, requests = TuningPolicy(), []
    for number, usages in enumerate(steps):
        demand.count(usages, number * seconds_per_step)
        requests += demand.take_due((number + 0.9) * seconds_per_step)
    return requests + demand.take_due(len(steps) * seconds_per_step, final=True)


def test_a_fixed_size_gets_its_own_plan_once_it_has_settled():
    demand = TuningPolicy()
    demand.count(training(512), now=0)
    assert demand.take_due(now=0.5) == []
    assert set(demand.take_due(now=1.5)) == {Request.only(*each[:2]) for each in training(512)}
    demand.count(training(512), now=2)
    assert demand.take_due(now=9, final=True) == []


@pytest.mark.parametrize("step", [forward, training])
@pytest.mark.parametrize("seconds_per_step", [0.01, 0.4, 5])
@pytest.mark.parametrize("order", [list, sorted])
def test_200_lengths_cause_at_most_12_jobs(step, seconds_per_step, order):
    lengths = order(random.Random(1).sample(range(1, 16385), 200))
    requests = asked_for([step(length) for length in lengths * 2], seconds_per_step)
    assert 0 < len(set(requests)) == len(requests) <= 12
    if step is forward:
        assert {range_around(forward(each)[0].signature, FIELD_M) for each in lengths} <= {
            *requests
        }


def test_a_frequent_size_is_refined():
    steps = [forward(length) + forward(777) for length in range(300, 500)]
    exact = [each for each in asked_for(steps, 0.1) if not each.is_range]
    assert [each.signature.m for each in exact] == [777]


def test_attention_over_a_growing_cache_is_not_tuned():
    steps = [[Usage(product(1, n, 128, "nt", batch=32), NO_FIELD, 32, 0)] for n in range(1, 999)]
    assert asked_for(steps, 0.02) == []


def test_ranges_cover_every_size_once():
    ranges = sorted({range_around(product(m, 8, 8, "nt"), FIELD_M) for m in range(1, 20000, 3)})
    assert [each.least for each in ranges] == [1] + [each.signature.m + 1 for each in ranges[:-1]]


def test_a_server_that_measures_its_memory_has_not_started_yet(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)

    def polls_until_over(*stages):
        """Each stage is a number of polls, the memory in them, and whether they have GEMMs."""
        watch, polls = StartWatch(), [rest for count, *rest in stages for _ in range(count)]
        for number, (memory, has_multiplied) in enumerate(polls):
            monkeypatch.setattr("torch.cuda.memory_reserved", lambda _, memory=memory: memory)
            if watch.is_over(1 + number / 2, has_multiplied):
                return number
        return None

    loads, tries, compiles = (999, 10, False), (3, 12, True), (200, 12, False)
    assert polls_until_over(loads, tries, compiles, (2, 13, True)) is None
    assert polls_until_over(loads, tries, (9, 70, True)) == 999 + 3 + 4
    assert polls_until_over(tries, (999, 12, False)) == 3 + 240
