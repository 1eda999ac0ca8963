"""Kills, damage, and disks that fill. LONG_TESTS=1 runs the long forms."""

import concurrent.futures
import contextlib
import itertools
import os
import random
import shutil
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

import grpc
import pytest
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb
from support.calls import LONG, MiB, get, messages, names, put, redis_client, refused, size_on_disk
from support.daemon import wait_until
from support.workers import copy_entries, through_kerncache

# The database may take this much beyond one and a half times the budget.
HEADROOM = 192 * MiB


def value_of(name, sizes=(10, 3000, 200_000, MiB + 1)):
    generator = random.Random(name)
    return generator.randbytes(generator.choice(sizes))


def stats(daemon):
    return daemon.stub("Admin").GetStats(admin_pb2.GetStatsRequest())


def test_kills_lose_nothing_acknowledged_and_leak_nothing(start_daemon):
    # Puts to "churn" evict all the time. Those to "kept" never do, so each must be there.
    daemon = start_daemon("--max-size", "4G", config='quotas.churn = "8M"')
    generator, numbers = random.Random(0), itertools.count()
    acknowledged, versions = [], {}

    def write(space):
        cache = daemon.stub("Cache")
        with pytest.raises(grpc.RpcError):
            while True:
                name = str(next(numbers))
                put(cache, pb.Key(namespace=space, name=name), value_of(name))
                if space == "kept":
                    acknowledged.append(name)
                    put(cache, "latest", name.encode())
                    versions["latest"] = int(name)

    checked = 0
    for _ in range(kills := 200 if LONG else 6):
        with concurrent.futures.ThreadPoolExecutor() as threads:
            writers = [threads.submit(write, space) for space in ("kept", "churn", "churn")]
            wait_until(lambda: len(acknowledged) > 2, "the writers to start")
            time.sleep(generator.uniform(0, 0.15))
            daemon.kill()
            for writer in writers:
                writer.result()
        cache = daemon.start().stub("Cache")
        assert int(get(cache, "latest")) >= versions["latest"]
        for space, expected in ("kept", acknowledged), ("churn", []):
            listed = names(cache, namespace=space)
            assert set(expected) <= set(listed)
            for name in listed:
                assert get(cache, pb.Key(namespace=space, name=name)) == value_of(name)
        checked += len(acknowledged)
        acknowledged.clear()
        daemon.stub("Admin").Purge(admin_pb2.PurgeRequest(filter=pb.Filter(namespace="kept")))

    for space in "churn", "":
        daemon.stub("Admin").Purge(admin_pb2.PurgeRequest(filter=pb.Filter(namespace=space)))
    assert not stats(daemon.restart()).usage
    wait_until(lambda: stats(daemon).disk_size < 2 * MiB, "the space to return")
    print(f"{kills} kills, {checked} puts checked, {stats(daemon).disk_size} bytes left")


def damage(path, generator):
    data = bytearray(path.read_bytes())
    position = generator.randrange(len(data))
    if generator.random() < 0.7:
        data[position] ^= 1 << generator.randrange(8)
    else:
        del data[position:]
    path.write_bytes(data)


def database_files(daemon):
    files = [*(daemon.data_dir / "db").iterdir(), daemon.data_dir / "roster"]
    return sorted(path for path in files if path.stat().st_size and not path.name.startswith("LOG"))


def test_damaged_files_never_give_a_wrong_or_older_value(daemon, tmp_path):
    """damage_test.cc measures the loss, in a larger database."""
    values = {str(n): value_of(str(n), sizes=(10, 900, 3000, 50_000)) for n in range(24)}
    for name in [*values, "deleted"]:
        put(daemon.stub("Cache"), name, b"older")
    for batch in range(3):  # The first two end up in tables, and the last in the log.
        cache = daemon.restart().stub("Cache")
        for name in list(values)[batch::3]:
            put(cache, name, values[name])
    cache.Delete(pb.DeleteRequest(key={"name": "deleted"}))
    daemon.kill()
    shutil.copytree(daemon.data_dir, tmp_path / "sound")

    generator, outcomes = random.Random(0), Counter()
    for _ in range(1000 if LONG else 20):
        shutil.rmtree(daemon.data_dir)
        shutil.copytree(tmp_path / "sound", daemon.data_dir)
        damage(generator.choice(database_files(daemon)), generator)
        cache = daemon.start().stub("Cache")
        found = {name: get(cache, name) for name in values}
        assert all(found[name] in (None, value) for name, value in values.items())
        assert get(cache, "deleted") is None
        lost = [name for name in values if found[name] is None]
        for name in lost[:2]:
            put(cache, name, values[name])
            assert get(cache, name) == values[name]
        outcomes["some missed" if lost else "all intact"] += 1
        daemon.kill()
    assert len(outcomes) == 2
    print(dict(outcomes))


@pytest.mark.parametrize("protocol", ["grpc", "redis"])
def test_a_damaged_value_is_a_counted_miss_and_can_be_replaced(daemon, protocol):
    value = random.Random(0).randbytes(3 * MiB)
    for name in "a", "twin":
        put(daemon.stub("Cache"), pb.Key(config_hash="redis", name=name), value)
    daemon.stop()
    segment = max(database_files(daemon), key=lambda path: path.stat().st_size)
    with segment.open("r+b") as file:
        file.seek(5 * MiB // 2)
        file.write(b"damage")

    cache, key = daemon.start().stub("Cache"), pb.Key(config_hash="redis", name="a")
    with redis_client(daemon.redis_socket) as client:
        assert (get(cache, key) if protocol == "grpc" else client.get("a")) is None
    counters = daemon.counters()
    assert (counters["hits"], counters["misses"], counters["damaged"]) == (0, 1, 2)
    assert names(cache) == []
    put(cache, key, value)
    assert get(daemon.restart().stub("Cache"), key) == value


def damage_table(daemon, family):
    """Overwrites the first block of the largest file of a column family."""
    files = [path for path in database_files(daemon) if path.suffix == ".sst"]
    name = b"name" + family.encode()  # How the file's property column.family.name ends.
    files = [path for path in files if name in path.read_bytes()]
    with max(files, key=lambda path: path.stat().st_size).open("r+b") as file:
        file.write(b"damage")


@pytest.mark.parametrize("finder", ["get", "list", "verify"])
def test_damaged_records_cost_only_their_own_entries(daemon, finder):
    values = {f"{n:03}": value_of(str(n), sizes=[900]) for n in range(100)}
    for version in dict.fromkeys(values, b"stale"), values:
        cache = daemon.stub("Cache")
        for name, value in version.items():
            put(cache, name, value)
        daemon.restart()

    for _ in range(2):  # The second time, in the files that the salvage wrote.
        cache, before = daemon.stub("Cache"), daemon.counters()["damaged"]
        damage_table(daemon, "entries")
        if finder == "get":
            assert get(cache, min(values)) is None
        elif finder == "verify":
            reports = daemon.stub("Admin").Verify(admin_pb2.VerifyRequest())
            reported = {key.name for report in reports for key in report.damaged}
        lost = values.keys() - names(cache)
        assert 1 < len(lost) == daemon.counters()["damaged"] - before < 10
        assert finder != "verify" or reported == lost

        daemon.kill()
        cache = daemon.start().stub("Cache")
        assert [get(cache, name) for name in lost] == [None] * len(lost)
        values = {name: value for name, value in values.items() if name not in lost}
        assert {name: get(cache, name) for name in values} == values
        daemon.restart()


@pytest.mark.parametrize("family", ["entries", "uses"])
def test_damage_that_only_compaction_meets_does_not_stop_writes(start_daemon, family):
    daemon = start_daemon("--max-size", "64M")
    for name in "a", "z":
        put(daemon.stub("Cache"), name, b"x", pinned=True)
        get(daemon.stub("Cache"), name)
    cache = daemon.restart().stub("Cache")
    damage_table(daemon, family)
    numbers = itertools.count()

    def is_salvaged():
        for number in itertools.islice(numbers, 16):
            put(cache, f"m{number}", value_of(number, sizes=[MiB]))
        return "rebuilt the database" in daemon.log

    wait_until(is_salvaged, "compaction to meet the damage")
    assert get(cache, "a") == (b"x" if family == "uses" else None)


def repair(daemon):
    return subprocess.run([*daemon.command, "--repair"], capture_output=True, check=True).stderr


@pytest.mark.parametrize("victim", ["db/MANIFEST-*", "db/CURRENT", "roster"])
def test_a_lost_file_without_rows_costs_nothing(daemon, victim):
    values = {str(number): value_of(str(number)) for number in range(10)}
    for name, value in values.items():
        put(daemon.stub("Cache"), name, value, pinned=name == "0")
    daemon.kill()
    for path in daemon.data_dir.glob(victim):
        path.unlink()
    cache = daemon.start().stub("Cache")
    assert {name: get(cache, name) for name in values} == values
    assert cache.Describe(pb.DescribeRequest(key={"name": "0"})).pinned


def test_repair_reads_everything_and_counts_what_is_then_served(daemon):
    values = {f"{n:03}": value_of(str(n), sizes=[900, 20_000]) for n in range(100)}
    for name, value in values.items():
        put(daemon.stub("Cache"), name, value)
    daemon.stop()
    assert b"saved 100 entries, and found 0 beyond saving" in repair(daemon)
    for family in "entries", "chunks":
        damage_table(daemon, family)
    report = repair(daemon)
    cache = daemon.start().stub("Cache")
    saved = sum(get(cache, name) == value for name, value in values.items())
    assert 85 < saved == len(names(cache)) < 99
    assert b"saved %d entries, and found %d beyond saving" % (saved, 100 - saved) in report


def test_repair_takes_in_a_database_that_a_daemon_of_format_1_set_aside(daemon):
    values = {str(number): value_of(str(number)) for number in range(10)}
    for name, value in values.items():
        put(daemon.stub("Cache"), name, value)
    daemon.stop()
    aside = (daemon.data_dir / "db").rename(daemon.data_dir / "damaged-20250101T000000Z")
    (aside / "CURRENT").unlink()
    (daemon.data_dir / "FORMAT").write_text("kerncache 1\n")
    cache = daemon.start().stub("Cache")
    assert "--repair" in daemon.stub("Admin").GetStatus(admin_pb2.GetStatusRequest()).warnings[0]
    put(cache, "0", b"newer")
    daemon.stop()

    before = {path.name: path.read_bytes() for path in aside.iterdir()}
    assert b"saved 9 entries, and found 0 beyond saving" in repair(daemon)
    [kept] = daemon.data_dir.glob("repaired-*")
    assert {path.name: path.read_bytes() for path in kept.iterdir()} == before
    cache = daemon.start().stub("Cache")
    assert {name: get(cache, name) for name in values} == values | {"0": b"newer"}


def test_the_budget_holds_on_the_disk(start_daemon):
    budget = (1024 if LONG else 96) * MiB
    daemon = start_daemon("--max-size", str(budget), "--memory-size", "0")
    done, sizes = threading.Event(), []

    def watch():
        while not done.wait(0.01):
            sizes.append(size_on_disk(daemon.data_dir))

    def write(seed):
        # Costly entries outlive their neighbours, so that few segments die whole.
        cache, generator, written = daemon.stub("Cache"), random.Random(seed), 0
        while written < 5 * budget:
            value = generator.randbytes(generator.choice([5000, 300_000, 3 * MiB]))
            put(cache, f"{seed}/{written}", value, cost={"seconds": generator.randrange(5) // 4})
            written += len(value)

    with concurrent.futures.ThreadPoolExecutor() as threads:
        threads.submit(watch)
        try:
            list(threads.map(write, range(2)))
        finally:
            done.set()
    assert budget < max(sizes) <= 1.5 * budget + HEADROOM
    assert 0.9 * budget < stats(daemon).usage[0].used <= budget
    print(f"budget {budget // MiB} MiB, at most {max(sizes) // MiB} MiB in {len(sizes)} samples")


def test_gets_go_on_while_a_put_is_stuck_in_the_store(daemon):
    cache = daemon.stub("Cache")
    put(cache, "cold", value := value_of("cold", sizes=[3 * MiB]))
    cache = daemon.restart().stub("Cache")
    # Opening a FIFO blocks until it has a reader, and one of these is RocksDB's next log.
    last = max(int(path.stem) for path in (daemon.data_dir / "db").glob("*.log"))
    for number in range(last + 1, last + 30):
        os.mkfifo(daemon.data_dir / "db" / f"{number:06}.log")

    def is_stuck():
        for task in Path(f"/proc/{daemon.process.pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # Threads come and go.
                if (task / "wchan").read_text() in ("wait_for_partner", "fifo_open"):
                    return True
        return False

    stuck = cache.Put.future(messages("large", value_of("large", sizes=[20 * MiB])))
    wait_until(is_stuck, "the put to need a new log")
    assert get(cache, "cold") == value and names(cache) == ["cold"] and not stuck.done()


@pytest.fixture
def small_disk(tmp_path):
    path = tmp_path / "disk"
    path.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", path]).returncode:
        pytest.skip("cannot mount a small file system here")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"), open(disk / "filler", "ab", 0) as filler:
        while True:
            filler.write(bytes(MiB))


@pytest.mark.root
@pytest.mark.parametrize("meanwhile", ["nothing", "restart", "worker"])
def test_a_full_disk_stops_only_writes_and_they_resume(
    request, small_disk, start_daemon, workers, meanwhile
):
    daemon = start_daemon("--data-dir", small_disk / "data")
    cache, value = daemon.stub("Cache"), value_of("a", sizes=[3 * MiB])
    put(cache, "a", value)
    if meanwhile == "worker":  # Probing the CPU is slow, and not what this is about.
        source = request.getfixturevalue("first_start").daemon.client()
        copy_entries(source, daemon.client(), kind="cpp", prefix="probe/")
    with redis_client(daemon.redis_socket) as client:
        for number in range(100):
            client.set(f"{number:0200}", "old")
        fill(small_disk)
        with refused("RESOURCE_EXHAUSTED", "the disk is full"):
            put(cache, "b", b"x")
        # Each also tries to delete the old value, which makes the database itself meet the end.
        assert all(client.set(f"{number:0200}", "new") for number in range(100))
        assert client.dbsize() == 0
    assert get(cache, "a") == value
    assert (
        "disk is full" in daemon.stub("Admin").GetStatus(admin_pb2.GetStatusRequest()).warnings[0]
    )

    if meanwhile == "restart":
        cache = daemon.restart().stub("Cache")
        assert get(cache, "a") == value and names(cache, config_hash="redis") == []
    elif meanwhile == "worker":
        outcome = workers.run("worker.py", "--depth", "1", env=through_kerncache(daemon))
        assert outcome.report["error"] < 1e-3

    def can_put():
        try:
            return put(cache, "b", value[::-1])
        except grpc.RpcError:
            return False

    (small_disk / "filler").unlink()
    wait_until(can_put, "writes to resume")
    daemon.kill()
    cache = daemon.start().stub("Cache")
    assert (get(cache, "a"), get(cache, "b")) == (value, value[::-1])


@pytest.mark.root
def test_a_budget_larger_than_the_disk_still_evicts(small_disk, start_daemon):
    cache = start_daemon("--data-dir", small_disk / "data").stub("Cache")
    for number in range(300):
        put(cache, str(number), value_of(number, sizes=[2 * MiB]))
    assert 20 < len(names(cache)) < 200 and get(cache, "299")
