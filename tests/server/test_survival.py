"""Kills, damage, and disks that fill. LONG_TESTS=1 runs the long forms."""

import concurrent.futures
import itertools
import random
import shutil
import subprocess
import threading
import time
from collections import Counter

import grpc
import pytest
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb
from support.calls import LONG, MiB, get, names, put, redis_client, refused, size_on_disk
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
    files = (daemon.data_dir / "db").iterdir()
    return sorted(path for path in files if path.stat().st_size and not path.name.startswith("LOG"))


def test_damaged_files_never_give_a_wrong_value(daemon, tmp_path):
    values = {str(n): value_of(str(n), sizes=(10, 900, 3000, 50_000)) for n in range(24)}
    for batch in range(3):  # The first two end up in tables, and the last in the log.
        cache = daemon.stub("Cache")
        for name in list(values)[batch::3]:
            put(cache, name, values[name])
        daemon.restart() if batch < 2 else daemon.kill()
    shutil.copytree(daemon.data_dir, tmp_path / "sound")

    generator, outcomes = random.Random(0), Counter()
    for _ in range(1000 if LONG else 40):
        shutil.rmtree(daemon.data_dir)
        shutil.copytree(tmp_path / "sound", daemon.data_dir)
        damage(generator.choice(database_files(daemon)), generator)
        cache = daemon.start().stub("Cache")
        found = {name: get(cache, name) for name in values}
        assert all(found[name] in (None, value) for name, value in values.items())
        lost = [name for name in values if found[name] is None]
        for name in lost[:2]:
            put(cache, name, values[name])
            assert get(cache, name) == values[name]
        was_set_aside = any(daemon.data_dir.glob("damaged-*"))
        outcomes["set aside" if was_set_aside else "some missed" if lost else "all intact"] += 1
        daemon.kill()
    assert len(outcomes) == 3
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
    assert daemon.counters() == {"misses": 1, "damaged": 2} and names(cache) == []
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

    for family in "entries", "entries-2":  # Mending moves the table from one to the other.
        cache = daemon.stub("Cache")
        damage_table(daemon, family)
        if finder == "get":
            assert get(cache, min(values)) is None
            wait_until(lambda: daemon.counters()["damaged"] > 1, "the table to be mended")
        elif finder == "verify":
            reports = daemon.stub("Admin").Verify(admin_pb2.VerifyRequest())
            reported = {key.name for report in reports for key in report.damaged}
        lost = values.keys() - names(cache)
        assert 1 < len(lost) == daemon.counters()["damaged"] < 10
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

    def is_mended():
        for number in itertools.islice(numbers, 16):
            put(cache, f"m{number}", value_of(number, sizes=[MiB]))
        return "rebuilt a damaged table" in daemon.log

    wait_until(is_mended, "compaction to meet the damage")
    assert get(cache, "a") == (b"x" if family == "uses" else None)


@pytest.mark.parametrize("victim", ["MANIFEST-*", "CURRENT"])
def test_a_database_that_will_not_open_is_set_aside_and_repaired(daemon, victim):
    values = {str(number): value_of(str(number)) for number in range(10)}
    for name, value in values.items():
        put(daemon.stub("Cache"), name, value)
    daemon.stop()
    for path in (daemon.data_dir / "db").glob(victim):
        path.unlink()
    cache = daemon.start().stub("Cache")
    assert names(cache) == []
    assert "--repair" in daemon.stub("Admin").GetStatus(admin_pb2.GetStatusRequest()).warnings[0]
    put(cache, "0", b"newer")
    daemon.stop()

    [aside] = daemon.data_dir.glob("damaged-*")
    before = {path.name: path.read_bytes() for path in aside.iterdir()}
    repair = subprocess.run([*daemon.command, "--repair"], capture_output=True, check=True)
    assert b"saved 9 entries" in repair.stderr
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


def test_gets_go_on_while_puts_saturate_the_store(start_daemon):
    daemon = start_daemon("--max-size", "32M")
    put(daemon.stub("Cache"), "hot", b"x", pinned=True)

    def flood(seed):
        cache, generator = daemon.stub("Cache"), random.Random(seed)
        for number in range(6):
            put(cache, f"{seed}/{number}", generator.randbytes(3 * MiB))

    cache, gets = daemon.stub("Cache"), 0
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        floods = [threads.submit(flood, seed) for seed in range(8)]
        while not all(future.done() for future in floods):
            assert get(cache, "hot") == b"x"
            gets += 1
    assert gets and [future.exception() for future in floods] == [None] * 8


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
        assert get(cache, "a") == value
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
