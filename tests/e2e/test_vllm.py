"""vLLM finds its compiled models with no change to its command, and never a stale one."""

import importlib.metadata
import importlib.util
import json
import os
import sys
import tempfile
import types
from pathlib import Path

import pytest
from support.daemon import Daemon
from support.leaks import PLANTED, find_leaks
from support.workers import PROBE, Workers, copy_entries, through_kerncache

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vllm"),
    pytest.mark.xdist_group("vllm"),
]

BARE_MODEL = """
import constants
import torch
from vllm.compilation.decorators import support_torch_compile


@torch.library.custom_op("example::boundary", mutates_args=())
def boundary(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


boundary.register_fake(torch.empty_like)


@support_torch_compile
class Model(torch.nn.Module):
    def __init__(self, *, vllm_config, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return boundary(x.sin() * self.scale).cos() + constants.SHIFT
"""


def start(workers, daemon, directory, *args, **env):
    """Each replica has its own `directory`, for all of vLLM's and Inductor's files."""
    variables = {
        "VLLM_CACHE_ROOT": directory / "vllm",
        "VLLM_NO_USAGE_STATS": 1,
        "VLLM_ENABLE_V1_MULTIPROCESSING": 0,  # So that the worker can read vLLM's counters.
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCHINDUCTOR_VEC_ISA_OK": 1,
        **through_kerncache(daemon),
        **PLANTED,
        **env,
    }
    return workers.start("vllm_engine.py", *args, env=variables, directory=directory)


def start_bare(workers, daemon, directory, *args, model=BARE_MODEL, shift=1, **env):
    source = directory / "source"
    source.mkdir(parents=True, exist_ok=True)
    (source / "bare_model.py").write_text(model)
    (source / "constants.py").write_text(f"SHIFT = {shift}")
    path = os.pathsep.join(map(str, filter(None, (PROBE, source, os.getenv("PYTHONPATH")))))
    env |= {"PYTHONPATH": path, "VLLM_TARGET_DEVICE": "cpu"}
    return start(workers, daemon, directory, "--bare", *args, **env)


def counts(outcome):
    """The models that were traced, those that were loaded, and the graphs that were compiled."""
    return outcome.report["traced"], outcome.report["loaded"], outcome.work.get("graph_compile", 0)


@pytest.fixture(scope="module")
def cold(tmp_path_factory, worker_environment):
    """A `daemon` that two replicas have filled together, and their `outcomes`."""
    root = tmp_path_factory.mktemp("replicas")
    with Daemon() as daemon, Workers(root, **worker_environment) as workers:
        replicas = [start_bare(workers, daemon, root / name) for name in "ab"]
        yield types.SimpleNamespace(daemon=daemon, outcomes=[each.finish() for each in replicas])


@pytest.fixture
def run(cold, daemon, workers, tmp_path):
    """Runs a replica on a copy of what the first ones stored, by default with empty directories."""
    copy_entries(cold.daemon.client(), daemon.client())

    def run(*args, directory=None, **options):
        directory = directory or Path(tempfile.mkdtemp(dir=tmp_path))
        return start_bare(workers, daemon, directory, *args, **options).finish()

    return run


def test_replicas_that_start_together_compile_once(cold):
    assert sorted(map(counts, cold.outcomes)) == [(0, 1, 0), (1, 0, 2)]
    assert cold.outcomes[0].report["answer"] == cold.outcomes[1].report["answer"]


def test_the_model_holds_no_secret(cold):
    assert find_leaks(cold.daemon, ["vllm"]) == {}


def test_a_later_replica_neither_traces_nor_compiles(cold, run):
    outcome = run(VLLM_FORCE_AOT_LOAD=1)
    assert counts(outcome) == (0, 1, 0)
    assert outcome.work == {}
    assert outcome.report["answer"] == cold.outcomes[0].report["answer"]


# The worker compares its answer with the uncompiled model's.
@pytest.mark.parametrize(
    ("args", "options"),
    [
        pytest.param((), {"model": BARE_MODEL.replace("cos", "exp")}, id="source"),
        pytest.param((), {"shift": 5}, id="constant in another module"),
        pytest.param(("--scale", "3"), {}, id="attribute"),
    ],
)
def test_a_changed_model_is_compiled_again(run, args, options):
    assert counts(run(*args, **options)) == (1, 0, 1)  # The other piece is as it was.


def test_a_model_that_reads_the_environment_shares_only_its_graphs(run):
    variable = 'int(os.environ["extra_" + "shift".upper()])'
    model = "import os" + BARE_MODEL.replace("constants.SHIFT", variable)
    assert counts(run(model=model, extra_SHIFT=2)) == (1, 0, 1)
    outcome = run(model=model, extra_SHIFT=3)
    assert counts(outcome) == (1, 0, 1)
    assert "reads the environment" in outcome.messages[-1]


def test_another_rank_does_not_load_the_model(run):
    assert counts(run(RANK=1, WORLD_SIZE=2))[:2] == (1, 0)


def test_a_model_that_fails_to_load_is_replaced(run, client):
    (key,) = client.list_keys(kind="vllm")
    ((name, content),) = client.get_files(key).items()
    client.put(key, {name: bytes(100) + content[100:]})
    outcome = run()
    assert counts(outcome) == (1, 0, 0)
    assert any("gave up loading a vllm entry" in message for message in outcome.messages)
    assert counts(run()) == (0, 1, 0)


def test_a_pass_counts_by_its_settings_and_does_not_lead_to_the_rest_of_vllm(daemon):
    code = """if True:
        from kerncache._dependencies.fingerprint import Fingerprinter
        from vllm.compilation.passes.pass_manager import PostGradPassManager
        from vllm.config import PassConfig
        manager, met, digests = PostGradPassManager(), Fingerprinter(), set()
        for is_on in True, False, True:
            manager.pass_config = PassConfig(eliminate_noops=is_on)
            digests.add(met.digest(manager))
        print(len(digests), len(met.users_code))
    """
    assert daemon.cli("run", "--", sys.executable, "-c", code).stdout.endswith("2 0\n")


@pytest.mark.parametrize("bundled", [1, 0])
def test_a_refresh_goes_past_the_local_directory(run, tmp_path, bundled):
    options = {"directory": tmp_path / "replica", "VLLM_USE_MEGA_AOT_ARTIFACT": bundled}
    run(**options)
    assert list(tmp_path.glob("replica/vllm/**/rank_0_0/model"))
    assert counts(run(KERNCACHE_REFRESH=1, **options)) == (1, 0, 2)
    assert counts(run(VLLM_USE_MEGA_AOT_ARTIFACT=bundled)) == (0, 1, 0)


# As without kerncache, vLLM's switch leaves Inductor's own caches on.
@pytest.mark.parametrize(
    ("switch", "graphs"), [("VLLM_DISABLE_COMPILE_CACHE", 0), ("TRITON_ALWAYS_COMPILE", 2)]
)
def test_a_disabled_cache_is_left_alone(run, client, switch, graphs):
    outcome = run(VLLM_USE_AOT_COMPILE=1, **{switch: 1})
    assert counts(outcome) == (1, 0, graphs)
    assert len(list(client.list_keys(kind="vllm"))) == 1


def test_the_engine_starts_warm(daemon, workers, tmp_path):
    builds = importlib.metadata.packages_distributions()["vllm"]
    is_for_cpu = any("cpu" in name + importlib.metadata.version(name) for name in builds)
    if not (is_for_cpu or Path("/dev/nvidiactl").exists()):
        pytest.skip("needs a GPU, or a build of vLLM for CPUs")

    def replica(name, **overrides):
        args = ("--model", tmp_path / "llama", "--overrides", json.dumps(overrides))
        return start(workers, daemon, tmp_path / name, *args)

    # On a CPU, each traces the model, and they share its graphs one by one.
    together = [each.finish() for each in (replica("a"), replica("b"))]
    compiled = sum(each.work.get("graph_compile", 0) for each in together)
    assert 0 < compiled <= sum(1 for _ in daemon.client().list_keys(kind="aot_autograd"))
    warm = replica("c").finish()
    assert "graph_compile" not in warm.work
    assert warm.report["answer"] == together[0].report["answer"] == together[1].report["answer"]
    assert replica("d", rms_norm_eps=0.5).finish().report["answer"] != warm.report["answer"]
