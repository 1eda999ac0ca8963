"""cache-dit and MagiCompiler, as their users call them."""

import importlib.util
import json
import shutil

import pytest
from support.workers import through_kerncache


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


@needs("cache_dit")
def test_cache_dit_keeps_the_cache_unless_told_otherwise(node, workers):
    def run(*calls):
        env = through_kerncache(node) | {"TORCHINDUCTOR_VEC_ISA_OK": 1}
        started = [workers.start("small.py", "--cache-dit", json.dumps(c), env=env) for c in calls]
        return [worker.finish() for worker in started]

    usual = ({}, {"descent_tuning": False})
    assert [outcome.work["graph_compile"] for outcome in run(*usual)] == [1, 1]
    assert [outcome.work for outcome in run(*usual)] == [{}, {}]

    before = node.counters()
    (outcome,) = run({"force_disable_compile_caches": True})
    assert outcome.work["graph_compile"] == 1
    assert node.counters() == before


@needs("magi_compiler")
def test_magi_compiler_finds_its_directories_restored(node, workers, tmp_path):
    root = tmp_path / "magi"

    def run(*args, **env):
        shutil.rmtree(root, ignore_errors=True)
        # Inductor's own graph cache must not be what saves the compiles.
        env |= through_kerncache(node) | {"TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0"}
        return workers.run("magi.py", root, *args, env=env)

    assert run().work["graph_compile"] > 1
    (key,) = node.client().list_keys(kind="snapshot")
    assert key.rank == 0
    assert any("artifact_shape_16" in path for path in node.client().get_files(key))
    assert "graph_compile" not in run().work

    before = node.counters("snapshot")
    assert run("--disable-cache").work["graph_compile"] > 1
    assert node.counters("snapshot") == before
