"""cache-dit and MagiCompiler, as their users call them."""

import importlib.util
import json
import shutil
import tempfile
from pathlib import Path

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
def test_magi_compiler_shares_its_pieces_only_with_the_same_model(daemon, workers, tmp_path):
    def compiles(*args, root=None, **env):
        root = root or Path(tempfile.mkdtemp(dir=tmp_path))
        env |= through_kerncache(daemon) | {"TORCHINDUCTOR_VEC_ISA_OK": 1}
        outcome = workers.run("magi.py", root, *args, env=env)  # It checks its own answer.
        assert len(list(root.glob("magi_cache/*/*/artifact_*"))) == 4, outcome.stderr
        return outcome.work.get("graph_compile", 0)

    root = tmp_path / "magi"
    assert compiles(root=root) == 4
    assert compiles() == 0
    shutil.rmtree(root)
    assert compiles("--heads", 4, root=root) == 2  # The first piece is as it was.
    assert compiles("--heads", 4, root=root, KERNCACHE_REFRESH=1) == 4
    assert list(daemon.client().list_keys(kind="snapshot")) == []
