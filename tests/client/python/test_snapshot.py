import random
import types

import kerncache
import pytest
from kerncache import _report
from kerncache._client import directories
from kerncache._session import Session, accounts
from kerncache._tools import snapshot as _snapshot
from kerncache.v1 import cache_pb2


@pytest.fixture(autouse=True)
def warnings(daemon, monkeypatch):
    """Gives each test the state of a new process."""
    messages = []
    monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
    monkeypatch.setattr(_snapshot, "session", Session())
    monkeypatch.setattr(_snapshot, "tally", tally := _report.Tally())
    monkeypatch.setattr(accounts, "tally", tally)
    monkeypatch.setattr(_report, "_warned", set())
    monkeypatch.setattr(_report.log, "warning", messages.append)
    return messages


@pytest.fixture
def root(tmp_path):
    return tmp_path / "cache"


def fill(root, seed=0):
    rng = random.Random(seed)
    (root / "empty").mkdir(parents=True)
    for number in range(12):
        path = root.joinpath(*rng.choices("ab", k=rng.randint(0, 3)), f"file {number}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rng.randbytes(rng.choice([0, 100, 1_500_000])))
        path.chmod(rng.choice([0o644, 0o755]))


def take_away(root):
    """Returns a directory's contents, and moves it out of the way."""
    contents = {
        str(path.relative_to(root)): path.is_file()
        and (path.read_bytes(), path.stat().st_mode & 64)
        for path in root.rglob("*")
    }
    root.rename(root.with_name(f"old-{len(list(root.parent.iterdir()))}"))
    return contents


@pytest.mark.parametrize("seed", range(3))
def test_restores_what_was_saved_and_does_not_save_it_again(daemon, root, seed):
    with kerncache.snapshot("model", root) as restored:
        assert not restored
        fill(root, seed)
    saved = take_away(root)
    root.mkdir()
    with kerncache.snapshot("model", root) as restored:
        assert restored
    assert take_away(root) == saved
    assert daemon.counters("snapshot")["puts"] == 1


def test_the_command_line_and_python_read_each_other(daemon, root):
    options = ["--config-hash", "tool", "--rank", "1", "--device", "2"]
    fill(root)
    daemon.cli("snapshot", "save", "model", root, *options)
    take_away(root)
    with kerncache.snapshot("model", root, config_hash="tool", rank=1, device=2) as restored:
        assert restored
        (root / "added").write_text("later")
    saved = take_away(root)
    daemon.cli("snapshot", "restore", "model", root, *options)
    assert take_away(root) == saved


@pytest.mark.parametrize("other", [{"rank": 1}, {"device": 1}, {"config_hash": "other"}, {}])
def test_another_rank_device_config_or_root_misses(root, other):
    with kerncache.snapshot("model", root):
        fill(root)
    take_away(root)
    with kerncache.snapshot("model", root if other else root / "deeper", **other) as restored:
        assert not restored


@pytest.mark.parametrize("value", ["-1", "", "first", "9" * 30])
def test_a_launchers_odd_variables_count_as_unset(root, monkeypatch, value):
    with kerncache.snapshot("model", root):
        fill(root)
    take_away(root)
    for variable in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        monkeypatch.setenv(variable, value)
    with kerncache.snapshot("model", root) as restored:
        assert restored


def test_a_failed_block_saves_nothing(client, root):
    with pytest.raises(ZeroDivisionError), kerncache.snapshot("model", root):
        fill(root)
        raise ZeroDivisionError
    assert not list(client.list_keys())


def test_a_directory_in_use_is_left_alone(root):
    with kerncache.snapshot("model", root):
        fill(root)
    take_away(root)
    root.mkdir()
    (root / "mine").touch()
    with kerncache.snapshot("model", root) as restored:
        assert not restored
    assert take_away(root).keys() == {"mine"}


def test_the_saving_is_the_difference_between_two_starts(root, monkeypatch):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(_snapshot, "time", clock)
    with kerncache.snapshot("model", root):
        fill(root)
        clock.now += 100
    take_away(root)
    with kerncache.snapshot("model", root):
        clock.now += 70  # Loading weights, say.
    assert _snapshot.tally.seconds_saved == 30


def test_a_refresh_restores_nothing_and_replaces_the_snapshot(root, monkeypatch):
    with kerncache.snapshot("model", root):
        fill(root)
    take_away(root)
    with monkeypatch.context() as refreshing:
        refreshing.setenv("KERNCACHE_REFRESH", "1")
        with kerncache.snapshot("model", root) as restored:
            assert not restored
            fill(root, seed=1)
    saved = take_away(root)
    with kerncache.snapshot("model", root):
        assert take_away(root) == saved


def test_links_are_not_stored(client, root, warnings):
    with kerncache.snapshot("model", root):
        fill(root)
        (root / "link").symlink_to(root.parent)
    assert not list(client.list_keys())
    assert len(warnings) == 1
    assert "link" in warnings[0]


def test_a_stopped_daemon_costs_one_warning(daemon, root, warnings):
    daemon.stop()
    with kerncache.snapshot("model", root) as restored:
        fill(root)
    assert not restored
    assert len(warnings) == 1


@pytest.mark.parametrize(
    ("path", "sent"),
    [("../outside", b"x"), ("a/../../outside", b"x"), ("{tmp}/outside", b"x"), ("cut short", b"")],
)
def test_a_bad_reply_leaves_nothing_behind(client, tmp_path, root, monkeypatch, path, sent):
    """The real daemon neither stores such names nor ends a reply early without an error."""
    files = [{"path": "first", "size": 1}, {"path": path.format(tmp=tmp_path), "size": 1}]
    chunks = [{"data": data} for data in (b"x", sent) if data]
    reply = cache_pb2.GetResponse(entry={"files": files, "size": 2}, chunks=chunks)
    transport = client._transport
    monkeypatch.setattr(transport, "download", lambda request: (each for each in [reply]))
    with pytest.raises((ValueError, kerncache.Error), match=r"no path inside|fewer bytes"):
        directories.download(transport, kerncache.Key("model"), root, {})
    assert not list(tmp_path.iterdir())
