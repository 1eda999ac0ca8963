"""A two-rank training job on gloo."""

import itertools

import pytest
from kerncache._tools.torch import internals
from support.workers import through_kerncache

pytestmark = pytest.mark.every_release

# Where the buckets cannot be cached, they are traced again as by stock PyTorch.
BYPASSED = ["autograd_cache_bypass"] if internals.DDP.lacks() else []


@pytest.fixture
def train(node, workers, tmp_path):
    jobs = itertools.count()

    def run(*args, workload="training.py", directories=(None, None), **variables):
        rendezvous = tmp_path / f"rendezvous-{next(jobs)}"
        env = through_kerncache(node) | {"WORLD_SIZE": 2, "GLOO_SOCKET_IFNAME": "lo"} | variables
        ranks = [
            workers.start(workload, rendezvous, *args, env=env | {"RANK": n}, directory=path)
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
    # Forward has a collective, so each rank has its own. Backward has none.
    assert sorted(graphs_compiled(train())) == [1, 2]
    graphs = list(node.client().list_keys(kind="fx_graph"))
    assert (len(graphs), len({key.name for key in graphs})) == (3, 2)
    assert {key.rank for key in graphs} == {0, 1, None}
    objects = list(node.client().list_keys(kind="cpp"))
    assert node.counters("cpp")["puts"] == len(objects)

    assert [outcome.work for outcome in train()] == [{}, {}]

    forget_rank(node, 1)
    assert [outcome.work for outcome in train()] == [{}, {"graph_compile": 1}]


def test_ddp_and_checkpointing_start_cold_warm_and_half_warm(node, train):
    def start():
        outcomes = train(workload="ddp.py")
        assert [outcome.report["product"] for outcome in outcomes] == [3, 5]  # By rank.
        return outcomes, [outcome.report["gradients"] for outcome in outcomes]

    cold, gradients = start()
    client = node.client()
    assert sum(graphs_compiled(cold)) == len(list(client.list_keys(kind="fx_graph")))

    warm, warm_gradients = start()
    assert warm_gradients == gradients
    for outcome in warm:
        assert "graph_compile" not in outcome.work
        counts = {name for name in outcome.report if "cache" in name}
        assert counts - {"autograd_cache_hit"} == {"fxgraph_cache_hit", *BYPASSED}
        assert "autograd_cache_hit" in counts or BYPASSED

    for kind, step in (("aot_autograd", 2), ("fx_graph", 4)):
        for key in list(client.list_keys(kind=kind))[::step]:
            client.delete(key)
    half_warm, half_warm_gradients = start()
    assert half_warm_gradients == gradients
    assert BYPASSED or all(outcome.report["autograd_cache_miss"] for outcome in half_warm)


@pytest.mark.skipif(bool(internals.EARLY_BACKWARD.lacks()), reason="needs torch 2.10")
@pytest.mark.long
def test_tensor_parallelism_and_its_optimizer_are_not_traced_again(node, train):
    def steps(learning_rate, skip_tracing=1):
        arguments = {"workload": "tensor_parallel.py", "KERNCACHE_SKIP_TRACING": skip_tracing}
        return [outcome.report for outcome in train(learning_rate, **arguments)]

    assert all("bytecode_tracing" in each for each in steps(0.1))
    assert {key.rank for key in node.client().list_keys(kind="frame")} == {None, 0, 1}
    assert steps(0.2) == [[], []]
    assert steps(0.2, skip_tracing=0) == [["bytecode_tracing"]] * 2


@pytest.mark.long
def test_no_rank_skips_a_collective_that_compiling_runs(node, train, tmp_path):
    """The second time, rank 0 has all that the first job left behind, and rank 1 no graphs."""
    for _ in range(2):
        outcomes = train("--sync-decisions", directories=(tmp_path / "kept", None))
        assert graphs_compiled(outcomes) == [2, 2]
        option = outcomes[0].report["option"]
        assert option in outcomes[0].messages[0]
        assert f"3 bypasses ({option} runs" in outcomes[0].messages[-1]
        forget_rank(node, 1)
    assert f"{option} runs collectives" in node.cli("why").stdout
