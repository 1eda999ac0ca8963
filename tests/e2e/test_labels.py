"""A label's entries are all that its job needs on another host."""

import json

from support.daemon import BIN_DIR
from support.workers import through_kerncache


def test_a_labelled_run_exported_and_imported_starts_with_no_miss(
    node, start_daemon, workers, tmp_path
):
    def run(daemon, label, **options):
        command = [BIN_DIR / "kerncache", "run", "--label", label, "--"]
        env = {"KERNCACHE_ENDPOINT": daemon.endpoint}
        outcome = workers.run("small.py", "--objects", prefix=command, env=env, **options)
        (recorded,) = json.loads(daemon.cli("runs", "--label", label, "--json").stdout)["runs"]
        return outcome, recorded

    def entries(label):
        listing = json.loads(node.cli("ls", "--label", label, "--json").stdout)
        return [entry["key"] for entry in listing["entries"]]

    cold, recorded = run(node, "cold", directory=tmp_path / "local")
    assert cold.work["graph_compile"] == 1
    assert int(recorded["misses"]) > 0
    # This one finds its graph and its object in the local directory, and fetches neither.
    run(node, "job", directory=tmp_path / "local")
    assert entries("job") == entries("cold")

    node.cli("export", tmp_path / "job.tar.zst", "--label", "job")
    (empty := start_daemon()).cli("import", tmp_path / "job.tar.zst")
    warm, recorded = run(empty, "elsewhere")
    assert warm.work == {}
    assert int(recorded["misses"]) == 0 < int(recorded["hits"])
    assert float(recorded["saved"].removesuffix("s")) > 0


def test_it_covers_the_kernels_and_launchers_in_tritons_directory(daemon, workers, tmp_path):
    for label in ("cold", "local"):
        env = through_kerncache(daemon) | {"KERNCACHE_LABEL": label}
        workers.run("plain_triton.py", env=env, directory=tmp_path / "local")
        listing = json.loads(daemon.cli("ls", "--label", label, "--json").stdout)
        assert len(listing["entries"]) == 2
    assert daemon.counters()["hits"] == 0
