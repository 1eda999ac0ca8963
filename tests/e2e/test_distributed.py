"""A two-rank training job on gloo."""

import itertools

import pytest
from support.workers import through_kerncache


@pytest.fixture
def train(node, workers, tmp_path):
    jobs = itertools.count()

    def run(*args, directories=(None, None)):
        rendezvous = tmp_path / f"rendezvous-{next(jobs)}"
        env = through_kerncache(node) | {"WORLD_SIZE": 2, "GLOO_SOCKET_IFNAME": "lo"}
        ranks = [
            workers.start("training.py", rendezvous, *args, env=env | {"RANK": n}, directory=path)
            for n, path in enumerate(directories)
        ]
        return [rank.finish() for rank in ranks]

    return run


def graphs_compiled(outcomes):
    return [outcome.work.get("graph_compile", 0) for outcome in outcomes]


def forget_rank(daemon, rank):
    client = daemon.client()
    for key in [key for key in client.list_keys() if key.rank == rank]:
        client.delete(key)


def test_starts_cold_warm_and_half_warm(node, train):
    assert graphs_compiled(train()) == [2, 2]  # Forward and backward.
    graphs = list(node.client().list_keys(kind="fx_graph"))
    assert (len(graphs), len({key.name for key in graphs})) == (4, 2)
    objects = list(node.client().list_keys(kind="cpp"))
    assert node.counters("cpp")["puts"] == len(objects)

    assert [outcome.work for outcome in train()] == [{}, {}]

    forget_rank(node, 1)
    assert [outcome.work for outcome in train()] == [{}, {"graph_compile": 2}]


def test_no_rank_skips_a_collective_that_compiling_runs(node, train, tmp_path):
    """The second time, rank 0 has all that the first job left behind, and rank 1 no graphs."""
    for _ in range(2):
        outcomes = train("--sync-decisions", directories=(tmp_path / "kept", None))
        assert graphs_compiled(outcomes) == [2, 2]
        assert "_sync_decision_cross_ranks" in outcomes[0].messages[0]
        forget_rank(node, 1)
