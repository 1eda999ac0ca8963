"""A job that finds graphs in the cache gives the answer that it would give without them."""

import json
import os
import pickle
import shutil

import pytest
from kerncache._session import record
from support.daemon import BIN_DIR
from support.workers import WORKLOADS, copy_entries, through_kerncache

pytestmark = pytest.mark.every_release


def rejections(daemon):
    misses = json.loads(daemon.cli("why", "--limit", 200, "--json").stdout)["misses"]
    return {miss["reason"] for miss in misses if miss.get("reason")}


def test_edits_to_traced_code_miss_and_other_edits_hit(daemon, workers, tmp_path):
    def start(name, *edits):
        checkout = shutil.copytree(WORKLOADS / "edits", tmp_path / name)
        for file in checkout.glob("*.py"):
            for old, new in edits:
                file.write_text(file.read_text().replace(old, new))
        # The probe is somebody's code too, and a custom pass would bring it into the record.
        env = through_kerncache(daemon) | {"PYTHONPATH": os.getenv("PYTHONPATH", "")}
        return workers.start(checkout / "job.py", env=env)

    def expect(worker, answer, hit):
        report = worker.finish().report
        assert len(report) == 16
        assert report == {case: {"answer": answer, "hit": hit} for case in report}

    expect(start("first"), 30.0, hit=False)
    edited = start("edited", ("30.0", "3.0"))
    moved = start("moved", ("0.1", "0.2"), ("\ndef ", "\n\n# Now a line lower.\ndef "))
    expect(edited, 3.0, hit=False)
    expect(moved, 30.0, hit=True)
    assert rejections(daemon) >= {
        "autograd edits::literal differs",
        "global helpers:constants.HELPED differs",
        "op edits::by_default differs",
        "variable EDITS_SLOPE differs",
    }


def test_what_the_job_does_around_a_graph_counts(node, workers):
    env = through_kerncache(node)
    once = workers.run("job_state.py", env=env).report
    assert once == {"gradients": [16.0, 32.0], "dtype": "torch.bfloat16"}

    other = ("--retain-graph", "--autocast", "float16")
    twice = workers.run("job_state.py", *other, env=env)
    assert twice.report == {"gradients": [32.0, 64.0], "dtype": "torch.float16"}
    assert twice.work["graph_compile"] == 1  # Not the one that trains.
    # Newer releases of torch have the setting in their own key.
    keys = {key.name for key in node.client().list_keys(kind="aot_autograd")}
    assert "setting autocast differs" in rejections(node) or len(keys) == 3

    # The backward that spares its saved tensors is another FX graph than the one that donates them.
    for key in node.client().list_keys(kind="aot_autograd"):
        node.client().delete(key)
    again = workers.run("job_state.py", *other, env=env)
    assert (again.report, again.work) == (twice.report, {"graph_compile": 1})


@pytest.fixture(scope="module")
def steep(once_per_run):
    """A `daemon` and a local directory whose graphs have a slope of 30. Later jobs want 3."""

    def steep_start(daemon, workers, directory):
        (slope := directory / "slope").write_text("30")
        env = through_kerncache(daemon) | {"SLOPE_FILE": slope}
        outcome = workers.run("hidden_slope.py", "plain", env=env, directory=directory / "local")
        assert outcome.report == {"plain": 30.0}
        slope.write_text("3")

    return once_per_run(steep_start)


@pytest.fixture
def start(steep, workers):
    def start(daemon, *ways, env=(), **options):
        env = through_kerncache(daemon) | {"SLOPE_FILE": steep.directory / "slope"} | dict(env)
        return workers.start("hidden_slope.py", *ways, env=env, **options)

    return start


@pytest.fixture
def stale(daemon, steep):
    copy_entries(steep.daemon.client(), daemon.client())
    return daemon


@pytest.fixture
def stale_directory(steep, tmp_path):
    return shutil.copytree(steep.directory / "local", tmp_path / "local")


def test_each_way_to_switch_off_or_empty_a_cache_gives_a_fresh_compile(stale, start):
    switches = [
        *("fresh_cache", "fresh_inductor_cache", "force_disable_caches", "always_compile"),
        *("fx_graph_cache", "fx_graph_remote_cache", "cache_key_tag"),
        *("enable_autograd_cache", "enable_remote_autograd_cache"),
    ]
    by_variable = start(stale, "plain", env={"TORCHINDUCTOR_FX_GRAPH_CACHE": "0"})
    report = start(stale, *switches, "plain", "clear").finish().report
    assert report == dict.fromkeys([*switches, "clear"], 3.0) | {"plain": 30.0}
    assert by_variable.finish().report == {"plain": 3.0}


def test_no_aot_entry_is_shared_without_its_fx_graphs(daemon, start):
    start(daemon, "strict", env={"TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0"}).finish()
    assert list(daemon.client().list_keys()) == []


def test_a_refresh_compiles_once_past_all_caches_and_replaces_them(stale, start, stale_directory):
    # Both are children of one `kerncache run`, as torchrun's workers are.
    shell = [BIN_DIR / "kerncache", "run", "--refresh", "--", "sh", "-c", '"$@" & "$@"; wait', "-"]
    outcome = start(stale, "plain", prefix=shell, directory=stale_directory).finish()
    assert (outcome.report, outcome.work) == ({"plain": 3.0}, {"graph_compile": 2})

    for worker in (start(stale, "plain"), start(stale, "plain", directory=stale_directory)):
        later = worker.finish()
        assert (later.report, later.work) == ({"plain": 3.0}, {})


def test_a_local_hit_fills_the_daemon_only_if_it_can_be_checked(
    start_daemon, start, stale_directory, tmp_path
):
    as_stock_leaves_it = shutil.copytree(stale_directory, tmp_path / "stock")
    for file in filter(os.path.isfile, as_stock_leaves_it.glob("inductor/*g*/**/*")):
        file.write_bytes(file.read_bytes()[: record.split(file.read_bytes())[0]])
    filled, empty = start_daemon(), start_daemon()
    checked = start(filled, "plain", directory=stale_directory)
    unchecked = start(empty, "plain", directory=as_stock_leaves_it)
    assert checked.finish().work == {}
    outcome = unchecked.finish()
    assert outcome.work == {}
    assert {key.kind for key in empty.client().list_keys()} <= {"digest"}
    assert "--refresh" in outcome.messages[0]

    outcome = start(filled, "plain").finish()
    assert (outcome.report, outcome.work) == ({"plain": 30.0}, {})


def break_code(graph):
    graph.source_code = "raise ImportError('made for another machine')"


def break_metadata(entry):
    entry.dispatch_wrappers = None


@pytest.mark.parametrize(
    ("kind", "damage"), [("fx_graph", break_code), ("aot_autograd", break_metadata)]
)
def test_a_graph_that_fails_to_load_is_replaced(stale, start, kind, damage):
    client = stale.client()
    for key in client.list_keys(kind=kind):
        ((name, content),) = client.get_files(key).items()
        graph = pickle.loads(content)
        damage(graph)
        client.put(key, {name: pickle.dumps(graph) + content[record.split(content)[0] :]})

    outcome = start(stale, "plain").finish()
    assert outcome.report == {"plain": 3.0}
    assert f"gave up loading a {kind} entry" in outcome.messages[0]
    healed = start(stale, "plain").finish()
    assert (healed.report, healed.work) == ({"plain": 3.0}, {}), healed.messages
    assert len(healed.messages) == 1
