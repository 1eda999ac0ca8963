"""A change to anything that a graph depends on misses, and leaves the other graphs to hit."""

import random

import pytest
from support.leaks import PLANTED, find_leaks
from support.workers import WHOLE_EXIT, through_kerncache

pytestmark = [pytest.mark.every_release, pytest.mark.long]


def test_each_change_misses_and_gets_its_own_answer(daemon, workers):
    env = through_kerncache(daemon) | PLANTED | WHOLE_EXIT | {"KERNCACHE_SKIP_TRACING": 1}

    def expect(report, changed, stored):
        assert report["cases"] == {
            name: {
                "answer": 3 if name in changed else 2,
                "hit": name in stored and name not in report["uncheckable"],
            }
            for name in names
        }

    first = workers.run("mutations.py", env=env).report
    names = list(first["cases"])
    expect(first, changed=(), stored=())

    half = random.Random(1).sample(names, len(names) // 2)
    other_half = [name for name in names if name not in half]
    # The second of these finds the changed job's values beside the unchanged one's.
    for changed, unchanged in (half, other_half), (other_half, half):
        expect(workers.run("mutations.py", *changed, env=env).report, changed, stored=unchanged)

    assert find_leaks(daemon, ["fx_graph", "aot_autograd", "frame", "cpp"]) == {}
