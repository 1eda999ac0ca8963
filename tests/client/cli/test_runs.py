"""Runs, and the labels that select their entries."""

import json
import random
import sys

import pytest
from kerncache import Key
from support.bucket import node_options
from support.daemon import wait_until

# Gets each name, and puts those that it misses.
JOB = """
import kerncache, sys
client = kerncache.Client()
for key in map(kerncache.Key, sys.argv[1:]):
    if client.get(key) is None:
        client.put(key, b"value")
"""


def use(daemon, label, *names, **variables):
    command = ["run", "--label", label, "--", sys.executable, "-c", JOB, *names]
    daemon.cli(*command, env=daemon.environment(**variables))


def labelled(daemon, label):
    listing = json.loads(daemon.cli("ls", "--label", label, "--json").stdout)
    return sorted(entry["key"]["name"] for entry in listing["entries"])


def test_runs_and_statistics_survive_a_restart(daemon, ask, tmp_path):
    use(daemon, "first", "a", "b")
    use(daemon, "second", "a", "c")
    before = ask("runs")["runs"]
    counts = [(run["label"], int(run["hits"]), int(run["misses"])) for run in before]
    assert counts == [("second", 1, 1), ("first", 0, 2)]
    assert before[0]["directory"] == str(tmp_path)
    counters = daemon.counters()

    daemon.restart()
    assert ask("runs")["runs"] == before
    assert daemon.counters() == counters
    assert labelled(daemon, "second") == ["a", "c"]
    for limit in (["--run", before[0]["id"]], ["--label", "second"]):
        assert [miss["key"]["name"] for miss in ask("why", *limit)["misses"]] == ["c"]
    assert [run["label"] for run in ask("runs", "--label", "first")["runs"]] == ["first"]
    assert "no run 'absent'" in daemon.cli("why", "--run", "absent", check=False).stderr


def test_damaged_records_of_runs_cost_no_entry(daemon, ask):
    use(daemon, "job", "a")
    daemon.stop()
    files = [path for path in (daemon.data_dir / "activity").rglob("*") if path.is_file()]
    for file in files:
        file.write_bytes(b"\xff" * 100)
    assert files
    daemon.start()
    assert ask("runs")["runs"] == []
    assert labelled(daemon, "job") == ["a"]


@pytest.mark.parametrize(
    ("command", "label"),
    [
        (["true", "-u", "jobs/train.py", "config.py"], "train.py"),
        (["true", "-m", "torch.distributed.run", "sft.py"], "sft.py"),
        (["true", "-m", "package.train"], "package.train"),
        (["true", "serve", "model"], "true"),
    ],
)
def test_the_default_label_is_the_scripts_name(daemon, ask, command, label):
    daemon.cli("run", "--", *command)
    assert [run["label"] for run in ask("runs")["runs"]] == [label]


def test_a_job_that_enables_the_cache_itself_is_a_run_too(daemon, ask, tmp_path):
    (script := tmp_path / "train.py").write_text("import kerncache; kerncache.enable()" + JOB)
    launcher = ["run", "--", "env", "-u", "KERNCACHE_RUN", "-u", "KERNCACHE_ENABLE"]
    daemon.cli(*launcher, "sh", "-c", f"{sys.executable} {script} a")
    assert labelled(daemon, "train.py") == ["a"]


@pytest.mark.parametrize("label", ["a b/c*", "$(x) `y` {0} %s", "模型-é", '"quoted"\\'])
def test_a_label_is_text(daemon, label):
    use(daemon, label, "a")
    use(daemon, "a", "b")
    assert labelled(daemon, label) == ["a"]
    assert label.removesuffix("\\") in daemon.cli("runs").stdout


@pytest.mark.parametrize("label", ["", "x" * 129])
def test_a_bad_label_is_refused(daemon, label):
    for command in (["ls", "--label", label], ["rm", "--label", label]):
        result = daemon.cli(*command, check=False)
        assert result.returncode == 2
        assert "label" in result.stderr


def test_a_label_cannot_steer_a_terminal(daemon):
    use(daemon, "\x1b[2J", "a")
    for command in (["runs"], ["show", "a"]):
        assert "[2J" in (shown := daemon.cli(*command).stdout)
        assert "\x1b" not in shown


def test_labels_select_what_their_runs_used(daemon, client, ask, names, monkeypatch):
    """Against a model of it."""
    rng, used, stored = random.Random(14), {label: set() for label in "xyz"}, set()
    for step in range(40):
        label = rng.choice("xyz")
        if rng.random() < 0.8:
            monkeypatch.setenv("KERNCACHE_RUN", f"{step} {label}")
            for name in rng.sample("abcdefghijkl", 2):
                if client.get(Key(name)) is None:
                    client.put(Key(name), b"value")
                used[label].add(name)
                stored.add(name)
        else:
            daemon.cli("rm", "--label", label)
            others = set().union(*(each for other, each in used.items() if other != label))
            stored -= used[label] - others
            used[label] = set()
        assert labelled(daemon, label) == sorted(used[label])
    assert names() == sorted(stored)
    assert sum(int(row["entries"]) for row in ask("stats")["usage"]) == len(stored)


def test_du_pin_and_unpin_by_label(daemon, ask, names):
    use(daemon, "kept", "a", "b")
    use(daemon, "other", "c")
    assert "10 B" in daemon.cli("du", "--label", "kept").stdout
    assert daemon.cli("pin", "--label", "kept").stdout == "Pinned 2 entries (10 B).\n"
    daemon.cli("rm", "--all")
    assert names() == ["a", "b"]
    daemon.cli("unpin", "--label", "kept")
    daemon.cli("rm", "--label", "kept")
    assert names() == []


def test_labels_travel_in_archives(daemon, start_daemon):
    use(daemon, "wanted", "a", "b")
    use(daemon, "other", "b", "c")
    daemon.cli("export", "wanted.tar.zst", "--label", "wanted")
    (empty := start_daemon()).cli("import", "wanted.tar.zst")
    assert sorted(key.name for key in empty.client().list_keys()) == ["a", "b"]
    assert labelled(empty, "wanted") == ["a", "b"]
    result = daemon.cli("export", "typo.tar.zst", "--label", "typo", check=False)
    assert "has the label 'typo'" in result.stderr


def test_labels_travel_through_the_bucket(start_daemon, store, tmp_path):
    options = node_options(tmp_path, store.endpoint, store.new_bucket())
    first, second, third = (start_daemon(**options) for _ in range(3))
    use(first, "wanted", "a", KERNCACHE_NAMESPACE="team")
    use(first, "other", "c", KERNCACHE_NAMESPACE="team")
    use(second, "wanted", "b", KERNCACHE_NAMESPACE="team")

    def prefetched():
        third.cli("prefetch", "--label", "wanted")
        return labelled(third, "wanted") == ["a", "b"]

    wait_until(prefetched, "the uploads")
    assert sorted(key.name for key in third.client(namespace="team").list_keys()) == ["a", "b"]
