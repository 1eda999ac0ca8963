"""Daemons that share through a directory, most of them each through a FUSE mount of its own."""

import contextlib
import errno
import json
import os
import random
import shutil
import stat
import time

import pytest
from kerncache import Key
from support.calls import Lease, MiB, put, write_secret
from support.daemon import BIN_DIR, wait_until
from support.network_fs import Mount, disk_use, make_all_cold, sharing, write_at_once

TEAM = '[namespaces.team]\nwriters = "*"\nshared_between_nodes = true\n'


@pytest.fixture
def shared(tmp_path):
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared"


@pytest.fixture
def own(shared):
    return shared / f"uid-{os.geteuid()}"


@pytest.fixture
def plain_node(start_daemon, shared):
    def start(*args):
        return start_daemon("--share", shared, *args, config='s3.timeout = "30s"')

    return start


@pytest.fixture
def mounts():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def mounted_node(start_daemon, mounts, shared):
    """Only a test that freezes its mount needs a timeout that a busy machine could reach."""

    def start(*args, timeout="30s", lease_time="1m", **faults):
        mount = mounts.enter_context(Mount(shared, **faults))
        config = f's3 = {{timeout = "{timeout}", lease_time = "{lease_time}"}}'
        node = start_daemon(*args, config=config, **sharing(mount, mount.path.parent.name))
        node.faults = mount.control
        return node

    return start


def publish(node, values):
    for name, value in values.items():
        node.client().put(Key(name), value)
    node.cli("flush", "--wait", "2m")


def warnings(node):
    return "".join(json.loads(node.cli("status", "--json").stdout).get("warnings", []))


def entry_files(directory):
    return sorted(directory.glob("v1/*/entries/*/*"))


def test_every_namespace_follows_its_user_and_stays_private(plain_node, shared, own):
    first, second = plain_node(), plain_node()
    values = {"empty": b"", "small": b"x", "large": random.Random(0).randbytes(3 * MiB + 1)}
    first.client(namespace="../a b").put(Key("odd"), b"odd")
    publish(first, values)
    assert {name: second.client().get(Key(name)) for name in values} == values
    assert second.client(namespace="../a b").get(Key("odd")) == b"odd"
    assert list(shared.iterdir()) == [own] and len(entry_files(own)) == 4
    assert not any(path.stat().st_mode & 0o077 for path in [own, *own.rglob("*")])
    assert stat.S_IMODE(first.runtime_dir.stat().st_mode) == 0o700


def test_a_run_begins_with_what_its_labels_latest_run_used(plain_node):
    def run(node, label, names):
        job = "".join(f"$0 get {x} -o - || $0 put {x} {__file__};" for x in names)
        job += f"$0 put kernel --kind triton {__file__}" * (names == "ab")
        node.cli("run", "--label", label, "--", "sh", "-c", job, BIN_DIR / "kerncache")
        node.cli("flush", "--wait", "2m")

    def names_on(node):
        return "".join(sorted(key.name for key in node.client().list_keys()))

    first, second, third = (plain_node() for _ in range(3))
    run(first, "job", "ab")
    run(first, "other", "x")
    run(second, "job", "")
    wait_until(lambda: names_on(second) == "ab", "the prefetch")
    run(second, "job", "bc")
    run(third, "job", "")
    wait_until(lambda: names_on(third) == "bc", "the prefetch")
    assert (names_on(second), names_on(third)) == ("abc", "bc")


def test_prefetch_and_gc_work_as_on_a_bucket(plain_node, own):
    first, second = plain_node(), plain_node()
    publish(first, {"a": b"1", "b": b"2"})
    second.cli("prefetch")
    assert sorted(key.name for key in second.client().list_keys()) == ["a", "b"]
    old, new = entry_files(own)
    os.utime(old, (0, time.time() - 3 * 86400))
    second.cli("gc", "--remote", "--unused-for", "2d")
    assert entry_files(own) == [new]


def test_what_was_stored_before_sharing_began_is_sent_when_it_is_used(daemon, plain_node, shared):
    for name in "used", "unused":
        daemon.client().put(Key(name), b"x")
    daemon.args += ["--share", shared]
    assert daemon.restart().client().get(Key("used")) == b"x"
    daemon.cli("flush", "--wait", "2m")
    assert plain_node().client().get_many([Key("used"), Key("unused")]) == [b"x", None]


@pytest.mark.parametrize("has_secret_file", [False, True])
def test_an_admins_directory_takes_only_the_listed_namespaces(
    start_daemon, shared, tmp_path, has_secret_file
):
    shared.chmod(0o2775)
    secret = write_secret(tmp_path / "secret", "s" * 32)
    config = f's3.cluster_secret_file = "{secret}"\n' * has_secret_file + TEAM
    first, second = (start_daemon("--remote", f"file://{shared}", config=config) for _ in "ab")
    first.client(namespace="team").put(Key("a"), b"team")
    publish(first, {"a": b"private"})
    assert second.client(namespace="team").get(Key("a")) == b"team"
    assert second.client().get(Key("a")) is None
    # Whoever may write the directory may read its entries. Only the daemons read the secret.
    assert [stat.S_IMODE(path.stat().st_mode) for path in entry_files(shared)] == [0o660]
    assert has_secret_file or stat.S_IMODE((shared / "secret").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "tamper",
    [
        lambda own: (own / "secret").chmod(0o640),
        lambda own: own.chmod(0o777),
        lambda own: own.symlink_to(own.rename(own.with_name("elsewhere"))),
        pytest.param(lambda own: os.chown(own / "secret", 4711, 0), marks=pytest.mark.root),
        pytest.param(lambda own: os.chown(own, 4711, 0), marks=pytest.mark.root),
    ],
    ids=[
        "readable secret",
        "writable directory",
        "link",
        "another's secret",
        "another's directory",
    ],
)
def test_nothing_is_served_from_where_others_could_have_put_it(plain_node, own, tamper):
    publish(plain_node(), {"a": b"x"})
    tamper(own)
    node = plain_node()
    assert node.client().get(Key("a")) is None
    assert "out of use" in warnings(node)


def test_damaged_and_foreign_files_are_misses_and_are_made_again(plain_node, own):
    values = {str(number): random.Random(number).randbytes(5000) for number in range(7)}
    publish(plain_node(), values)
    flipped, cut, swapped, fifo, link, empty, sound = entry_files(own)
    flipped.write_bytes(flipped.read_bytes()[:-1] + bytes([flipped.read_bytes()[-1] ^ 1]))
    os.truncate(cut, 3000)
    shutil.copy(sound, swapped)
    os.truncate(empty, 0)
    for path, make in (fifo, os.mkfifo), (link, lambda path: path.symlink_to("/dev/zero")):
        path.unlink()
        make(path)
    (sound.parent / "notes.txt").write_text("mine")

    node = plain_node()
    found = {name: node.client().get(Key(name)) for name in values}
    assert sum(value is not None for value in found.values()) == 1
    assert all(value in (None, values[name]) for name, value in found.items())
    publish(node, values)
    assert plain_node().client().get_many(list(map(Key, values))) == list(values.values())


@pytest.mark.parametrize("loss", [shutil.rmtree, lambda own: (own / "secret").write_text("")])
def test_sharing_goes_on_after_a_purge(plain_node, own, loss):
    publish(first := plain_node(), {"old": b"x"})
    loss(own)
    publish(first if loss is shutil.rmtree else plain_node(), {"new": b"y"})
    assert plain_node().client().get_many([Key("old"), Key("new")]) == [None, b"y"]


def test_cold_nodes_make_each_entry_once_despite_caches_and_clocks(mounted_node, own):
    nodes = [mounted_node(delay_us=2000, clock_skew=skew) for skew in (-20, 0, 20, 30)]
    assert sorted(make_all_cold(nodes, 12), key=int) == [str(number) for number in range(12)]
    wait_until(lambda: not list(own.glob("v1/*/leases/*")), "the leases to be removed")


def test_a_clock_that_is_hours_ahead_costs_a_second_compile_and_no_wait(mounted_node):
    nodes = mounted_node(), mounted_node(clock_skew=7200)
    leases = [Lease(node.stub("Cache"), "a", "p") for node in nodes]
    assert [lease.state for lease in leases] == ["GRANTED", "GRANTED"]
    for node in nodes:
        publish(node, {"a": b"x"})
    assert mounted_node().client().get(Key("a")) == b"x"


def test_a_lease_is_renewed_and_a_killed_makers_passes_to_one_node(mounted_node, own):
    maker, *others = (mounted_node(lease_time="5s", clock_skew=3600) for _ in range(3))
    held = Lease(maker.stub("Cache"), "a", "p")
    waiters = [Lease(node.stub("Cache"), "a", "p") for node in others]
    (claim,) = own.glob("v1/*/leases/" + "?" * 64)
    texts = set()
    wait_until(lambda: texts.add(claim.read_text()) or len(texts) > 2, "two renewals")
    assert [lease.state for lease in (held, *waiters)] == ["GRANTED", "WAITING", "WAITING"]
    maker.kill()
    (heir,) = wait_until(lambda: [n for n in others if n.counters()["lease_grants"]], "an heir", 90)
    put(heir.stub("Cache"), "a", b"x")
    assert sorted(lease.advance() for lease in waiters) == ["GRANTED", "READY"]


def test_a_hit_on_a_new_node_takes_two_calls_to_the_metadata_server(mounted_node):
    values = {str(number): b"x" * 5000 for number in range(50)}
    publish(mounted_node(), values)
    node = mounted_node()
    assert node.client().get(Key("0"))
    before = node.faults.calls
    assert all(node.client().get_many(list(map(Key, values))))
    # Each is a lookup and an open. A slow run may also check the directory once more.
    assert node.faults.calls - before < 3 * len(values)


def test_stale_handles_are_tried_again(mounted_node):
    values = {str(number): b"x" * 5000 for number in range(20)}
    publish(mounted_node(), values)
    node = mounted_node()
    assert node.client().get(Key("0"))
    node.faults.stale_every = 7
    assert {name: node.client().get(Key(name)) for name in values} == values


@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_frozen_mount_holds_up_neither_calls_nor_the_stop(
    mounted_node, plain_node, from_the_start
):
    node = mounted_node(timeout="1s", frozen=from_the_start)
    node.faults.frozen = 1
    assert make_all_cold([node], 3) and "has not answered" in warnings(node)
    flushed = node.cli("flush", "--wait", "1h", check=False)
    assert flushed.returncode == 3 and "3 entries have not been sent" in flushed.stderr
    node.process.terminate()
    wait_until(lambda: "3 uploads wait for the next start" in node.log, "the stop")
    node.faults.frozen = 0
    assert node.process.wait(60) == 0
    node.start()
    wait_until(lambda: node.counters()["remote_uploads"] >= 3, "the uploads")
    assert plain_node().client().get(Key("2")) == b"2" * 1000


@pytest.mark.parametrize("error", [errno.EDQUOT, errno.EROFS], ids=["full", "read-only"])
def test_a_directory_that_cannot_be_written_is_still_read(mounted_node, plain_node, error):
    publish(plain_node(), {"old": b"x"})
    node = mounted_node(write_error=error)
    assert node.client().get(Key("old")) == b"x"
    assert make_all_cold([node], 1) == ["0"]
    assert os.strerror(error) in node.cli("flush", "--wait", "1h", check=False).stderr
    node.faults.write_error = 0
    wait_until(lambda: node.counters()["remote_uploads"], "the upload")


def test_a_maker_that_cannot_send_its_value_keeps_nobody_waiting(mounted_node):
    maker, other = mounted_node(lease_time="1h"), mounted_node(lease_time="1h")
    leases = [Lease(node.stub("Cache"), "a", "p") for node in (maker, other)]
    maker.faults.write_error = errno.ENOSPC
    put(maker.stub("Cache"), "a", b"x")
    assert leases[1].advance() == "GRANTED"


def test_it_stays_within_its_budget_and_keeps_the_newest(plain_node, own):
    nodes = [plain_node("--remote-max-size", "4M") for _ in range(3)]
    publish(nodes[0], {"oldest": b"x"})
    (foreign := own / "v1/notes").write_text("mine")
    leftover = entry_files(own)[0].with_name("0" * 64 + ".tmp-0")
    leftover.touch()
    for path in foreign, leftover:
        os.utime(path, (0, 0))
    write_at_once(nodes, 40 * MiB, 50_000)
    publish(nodes[0], {"newest": b"x", "too large": os.urandom(3 * MiB)})
    assert 2 * MiB < disk_use(own) < 1.2 * 4 * MiB
    assert foreign.exists() and not leftover.exists()
    keys = [Key("oldest"), Key("newest"), Key("too large")]
    assert plain_node().client().get_many(keys) == [None, b"x", None]
