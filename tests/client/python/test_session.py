"""The rules that all tools share, with made-up kinds and a real daemon."""

import json
import math
import os
import pwd
import time
import types

import pytest
from kerncache import _report
from kerncache._session import Artifact, Item, Kind, Session, accounts, record, stopwatch
from kerncache._tools import timings
from kerncache.v1 import cache_pb2 as pb

PLAIN = Kind("blob", ())
VARIED = Kind("blob", (), max_variants=4)
PART = Kind("cpp", (), fetched_again=True)
TIMINGS = Kind("autotune", ())


@pytest.fixture(autouse=True)
def process(daemon, monkeypatch):
    """The state of a new process."""
    state = types.SimpleNamespace(session=Session(), tally=_report.Tally(), warnings=[])
    monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
    monkeypatch.setattr(accounts, "tally", state.tally)
    monkeypatch.setattr(timings, "session", state.session)
    monkeypatch.setattr(_report, "_warned", set())
    monkeypatch.setattr(_report.log, "warning", state.warnings.append)
    return state


@pytest.fixture
def get_or_make(process):
    """`world` has the digests of the facts, all of which a new value depends on."""

    def call(new, kind=VARIED, world=None, name="value", make=lambda: None):
        world = world or {}
        return process.session.make_once(
            kind,
            lambda: Item(name, {}, observe=world.__getitem__),
            lambda: make() or new,
            lambda value: Artifact({"": value.encode()}, world),
            lambda files: files[""][: record.split(files[""])[0]].decode(),
        )

    return call


@pytest.fixture
def begin_refresh(monkeypatch):
    def begin():
        monkeypatch.setenv("KERNCACHE_REFRESH", "1")
        monkeypatch.setenv("KERNCACHE_REFRESH_SINCE", repr(time.time()))

    return begin


def test_a_value_whose_facts_differ_is_another_variant(daemon, get_or_make, process):
    assert get_or_make("old", world={"header a.h": "1"}) == "old"
    assert get_or_make("new", world={"header a.h": "2"}) == "new"
    assert get_or_make("unmade", world={"header a.h": "1"}) == "old"
    assert (process.tally.hits, process.tally.misses, process.warnings) == (1, 2, [])
    assert "header a.h differs" in daemon.cli("why").stdout

    assert get_or_make("blind") == "blind"
    assert "header a.h cannot be checked" in daemon.cli("why").stdout


@pytest.mark.parametrize("junk", [b"no record", b"\xff" * 4 + b"KCRECORD", b"KCRECORD"])
def test_a_value_without_a_sound_record_is_not_used(client, get_or_make, junk):
    client.put(Item("value", {}).key(VARIED), {"variant": junk})
    assert [get_or_make("made"), get_or_make("unmade")] == ["made", "made"]


def test_a_kind_that_is_off_neither_reads_nor_writes(daemon, get_or_make):
    get_or_make("stored", PLAIN)
    before = daemon.counters()
    assert get_or_make("made", Kind("blob", (), lambda: False)) == "made"
    assert daemon.counters() == before


def test_a_failure_before_leasing_does_not_reach_the_job(get_or_make, process):
    assert get_or_make("made", Kind("blob", (), may_lease=lambda: 1 / 0)) == "made"
    assert "ZeroDivisionError" in process.warnings[0]


@pytest.mark.parametrize("asked_by", ["worker", "daemon"])
def test_a_value_that_does_not_suit_hides_no_other_namespace(start_daemon, monkeypatch, asked_by):
    read_first = "true" if asked_by == "daemon" else "false"
    daemon = start_daemon(
        config=f'namespaces.team = {{readers = ["*"], writers = ["*"], read_first = {read_first}}}'
    )
    item = Item("graph", {})
    daemon.client(namespace="team").put(item.key(PLAIN), b"the team's variant")
    daemon.client().put(item.key(PLAIN), b"my variant")
    monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
    monkeypatch.setenv("KERNCACHE_READ_NAMESPACES", "team" if asked_by == "worker" else "")
    found = [files[""] for files in Session().lookup(PLAIN, lambda: item).candidates(lease=False)]
    assert found == [b"the team's variant", b"my variant"]


@pytest.mark.parametrize("kind", [PLAIN, VARIED])
def test_a_refresh_makes_a_value_once_and_replaces_it(
    get_or_make, begin_refresh, monkeypatch, kind
):
    get_or_make("stale", kind)
    begin_refresh()
    assert [get_or_make("fresh", kind), get_or_make("unmade", kind)] == ["fresh", "fresh"]
    begin_refresh()
    assert get_or_make("fresher", kind) == "fresher"
    monkeypatch.delenv("KERNCACHE_REFRESH")
    assert get_or_make("unmade", kind) == "fresher"


def test_a_refresh_drops_the_old_variants_and_keeps_its_own(
    get_or_make, begin_refresh, monkeypatch
):
    worlds = [{"fact": digest} for digest in "abc"]
    for world in worlds:
        get_or_make("stale", world=world)
    begin_refresh()
    for world in worlds[:2]:
        get_or_make("fresh", world=world)
    monkeypatch.delenv("KERNCACHE_REFRESH")
    assert [get_or_make("made", world=world) for world in worlds] == ["fresh", "fresh", "made"]


@pytest.mark.root
@pytest.mark.parametrize("writer", ["bin", "root"])
def test_a_refresh_replaces_a_teams_entry_or_says_that_it_may_not(
    start_daemon, get_or_make, begin_refresh, process, monkeypatch, writer
):
    daemon = start_daemon(config=f'namespaces.team = {{readers = ["*"], writers = ["{writer}"]}}')
    team, key = daemon.client(namespace="team"), Item("value", {}).key(PLAIN)
    team.put(key, b"stale")
    monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
    monkeypatch.setenv("KERNCACHE_READ_NAMESPACES", "team")
    os.seteuid(pwd.getpwnam("bin").pw_uid)
    try:
        process.session.link.attempt(lambda transport: transport.home_namespace())  # Logs in.
    finally:
        os.seteuid(0)

    begin_refresh()
    assert [get_or_make("fresh", PLAIN), get_or_make("unmade", PLAIN)] == ["fresh", "fresh"]
    assert team.get(key).startswith(b"fresh" if writer == "bin" else b"stale")
    assert ["namespace 'team'" in each for each in process.warnings] == [True] * (writer != "bin")


@pytest.mark.root
def test_a_namespace_that_may_not_be_read_costs_one_warning(
    start_daemon, get_or_make, process, monkeypatch
):
    daemon = start_daemon(config='namespaces.team = {readers = ["*"], writers = ["root"]}')
    daemon.client(namespace="team").put(Item("value", {}).key(PLAIN), b"the team's")
    monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
    monkeypatch.setenv("KERNCACHE_READ_NAMESPACES", "private,team")
    os.seteuid(pwd.getpwnam("bin").pw_uid)
    try:
        process.session.link.attempt(lambda transport: transport.home_namespace())  # Logs in.
    finally:
        os.seteuid(0)
    assert [get_or_make("unmade", PLAIN) for _ in range(2)] == ["the team's"] * 2
    (warning,) = process.warnings
    assert "ignoring 'private' in KERNCACHE_READ_NAMESPACES" in warning


def test_expected_values_come_in_one_call(daemon, get_or_make, process, monkeypatch):
    for name in "ab":
        get_or_make(name, PLAIN, name=name)
    misses = daemon.counters()["misses"]
    for name in ("a", "b", "absent"):
        process.session.lookup(PLAIN, lambda name=name: Item(name, {})).expect()
    with monkeypatch.context() as patch:
        patch.delattr("kerncache._client.transport.Transport.fetch")
        assert [get_or_make("unmade", PLAIN, name=name) for name in "ab"] == ["a", "b"]
    assert daemon.counters()["misses"] == misses


def test_a_long_wait_shows_progress_only_on_a_terminal(monkeypatch, tmp_path):
    monkeypatch.setattr(_report, "_SECONDS_BEFORE_PROGRESS", 0)

    def wait(stderr):
        monkeypatch.setattr("sys.stderr", stderr)
        waiting = _report.Wait("graph\x1b[2J", announce_at_once=False)
        waiting.note("another")
        waiting.end()

    ours, theirs = os.openpty()
    with (
        open(theirs, "w") as terminal,
        open(tmp_path / "log", "w") as file,
        open(ours, "rb", 0) as screen,
    ):
        monkeypatch.setattr(_report.log, "info", lambda *args: None)
        wait(terminal)
        wait(file)
        assert screen.read(1000).startswith(b"kerncache: waited 0 s for graph?[2J\x1b[K\r")
    assert (tmp_path / "log").read_text() == ""


def test_the_time_saved_is_the_difference_between_two_starts(
    daemon, get_or_make, process, monkeypatch
):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(stopwatch, "time", clock)

    def spend(seconds):
        clock.now += seconds

    def make_graph():
        spend(10)
        get_or_make("timing", Kind("autotune", ()), make=lambda: spend(20))
        get_or_make("object", PART, make=lambda: spend(40))

    def load_graph(files):
        spend(2)
        get_or_make("unmade", PART)

    def start():
        """Like a model whose layers all have one graph."""
        started, item, made = clock.now, Item("graph", {}), Artifact({"": b""})
        for _ in range(3):
            process.session.make_once(PLAIN, lambda: item, make_graph, lambda _: made, load_graph)
        return clock.now - started

    cold = start()
    assert process.tally.seconds_saved == 0  # A local cache would have served the later layers.
    process.session = Session()
    assert cold - start() == process.tally.seconds_saved == 68
    process.session.accounts.report()
    assert daemon.counters()["saved_milliseconds"] == 68_000


def test_a_wait_and_a_slow_load_count_against_the_time_saved(process):
    key = pb.Key(name="value")
    process.session.accounts.count_wait(30)
    for seconds in (20, -1, 15):
        process.session.accounts.count_hit(key, seconds)
    assert process.tally.seconds_saved == 4


def test_a_reason_has_no_addresses(daemon, process):
    for thing in (object(), lambda: 0, Session().lookup):
        process.session.accounts.count_bypass("blob", "value", f"it holds {thing}")
    process.session.accounts.report()
    shown = daemon.cli("why").stdout + str(process.tally)
    assert "it holds object\n" in shown
    assert "0x" not in shown


def measure_once(table, wanted, **options):
    measured = []

    def measure(missing):
        measured.extend(sorted(missing))
        return {name: table[name] for name in missing}

    found = timings.shared_timings(TIMINGS, lambda: Item("t", {}), wanted, measure, **options)
    return {name: found[name] for name in wanted}, measured


@pytest.mark.parametrize("failure", [math.inf, math.nan, [math.inf] * 3, None])
def test_a_failed_timing_is_not_shared(client, failure):
    measure_once({"a": failure}, "a")
    assert list(client.list_keys()) == []

    measure_once({"a": failure, "b": 2.0}, "ab")
    (key,) = client.list_keys()
    assert json.loads(client.get(key)) == {"a": None, "b": 2.0}
    assert measure_once({"a": 1.0, "b": 9.0}, "ab") == ({"a": 1.0, "b": 2.0}, ["a"])
    assert measure_once({}, "ab") == ({"a": 1.0, "b": 2.0}, [])


def test_timings_whose_winner_fails_here_are_replaced():
    measure_once({"a": 1.0, "b": 2.0}, "ab")
    again = {"a": 4.0, "b": 3.0}
    assert measure_once(again, "ab", try_out=lambda table: 1 / 0) == (again, ["a", "b"])
    assert measure_once({}, "ab") == (again, [])


def test_a_value_whose_parts_took_longer_than_itself_is_stored(process, get_or_make):
    """As a frame is, if its graph's backward is compiled after the frame has ended."""
    with process.session.lookup(PLAIN, lambda: Item("value", {})) as lookup:
        assert lookup.publish(Artifact({"": b"stored"}), more_cost=-60.0)
    assert (get_or_make("new", PLAIN), process.warnings) == ("stored", [])
