"""Times how the daemon serves, beside a real Redis where Redis can do the same.

Needs redis-server and redis-benchmark on PATH, the redis package, and an otherwise idle machine.
"""

import argparse
import concurrent.futures
import csv
import ctypes
import multiprocessing
import operator
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import kerncache
from kerncache.v1 import admin_pb2
from support.calls import MiB, connect, peak_memory, redis_client, redis_server
from support.daemon import Daemon
from support.noisy_neighbor import command


def fill(socket, numbers, size):
    """Stores the keys that `redis-benchmark -r` asks for, with values that do not compress."""
    generator = random.Random(size)
    with redis_client(socket) as client, client.pipeline(transaction=False) as pipeline:
        for number in numbers:
            pipeline.set(f"key:{number:012}", generator.randbytes(size))
            if len(pipeline) == 1000:
                pipeline.execute()
        pipeline.execute()


def redis_benchmark(socket, keys, requests, connections, threads=0):
    """Returns the GETs per second, and their median in microseconds."""
    command = ["redis-benchmark", "-s", socket, "-t", "get", "--csv", "-r", keys, "-n", requests]
    command += ["-c", connections, *(["--threads", threads] if threads else [])]
    output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    [row] = csv.DictReader(output.stdout.splitlines())
    return float(row["rps"]), float(row["p50_latency_ms"]) * 1000


def gets(options):
    """redis-benchmark's GET, all hits, over 32 connections."""
    # With threads, redis-benchmark notices the end only every 250 ms, so it needs longer runs.
    scale = max(1, options.threads)
    for keys, size, requests in (10_000, 200, 250_000 * scale), (200, MiB, 2_500 * scale):
        with (
            tempfile.TemporaryDirectory() as directory,
            redis_server(Path(directory)) as redis_socket,
            Daemon() as daemon,
        ):
            rates = {daemon.redis_socket: [], redis_socket: []}
            for socket in rates:
                fill(socket, range(keys), size)
            for _ in range(options.repeats):
                for socket, seen in rates.items():
                    seen.append(redis_benchmark(socket, keys, requests, 32, options.threads)[0])
            assert daemon.counters()["misses"] == 0
        ours, theirs = map(statistics.median, rates.values())
        print(f"GET {size} B: {ours:,.0f}/s, Redis {theirs:,.0f}/s, ratio {ours / theirs:.2f}")


def work(endpoint, seed, deadline):
    """One worker: nine gets to each put. Returns the seconds that each took."""
    generator = random.Random(seed)
    times = {"get": [], "put": []}
    with kerncache.Client(endpoint, timeout=60) as client:
        while time.time() < deadline:
            number = generator.randrange(1000)
            key, value = kerncache.Key(str(number)), value_of(number)
            operation = "put" if generator.random() < 0.1 else "get"
            start = time.perf_counter()
            result = client.put(key, value) if operation == "put" else client.get(key)
            times[operation].append(time.perf_counter() - start)
            assert operation == "put" or result == value
    return times


def value_of(number):
    return random.Random(number).randbytes(MiB if number % 100 == 0 else 200 << number % 8)


def work_in_threads(endpoint, seeds, deadline):
    with concurrent.futures.ThreadPoolExecutor(len(seeds)) as threads:
        return list(threads.map(lambda seed: work(endpoint, seed, deadline), seeds))


def crowd(options):
    """256 gRPC clients, each with its own connection, in 8 processes."""
    with Daemon() as daemon, multiprocessing.get_context("spawn").Pool(8) as processes:
        client = daemon.client()
        for number in range(1000):
            client.put(kerncache.Key(str(number)), value_of(number))
        deadline = time.time() + 15
        shares = [(daemon.endpoint, range(first, 256, 8), deadline) for first in range(8)]
        workers = [times for share in processes.starmap(work_in_threads, shares) for times in share]
    for operation in "get", "put":
        times = [1000 * seconds for worker in workers for seconds in worker[operation]]
        cuts = statistics.quantiles(times, n=100)
        print(
            f"{len(times):,} {operation}s, no errors: p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms"
        )


def lone(options):
    """One client that pauses between its calls, as a worker does while it starts."""
    with Daemon() as daemon:
        client, key, times = daemon.client(), kerncache.Key("value"), []
        client.put(key, value_of(1))
        for _ in range(1000):
            time.sleep(0.01)
            start = time.perf_counter()
            assert client.get(key)
            times.append(1000 * (time.perf_counter() - start))
    print(
        f"a get every 10 ms: p50 {statistics.median(times):.2f} ms,"
        f" mean {statistics.mean(times):.2f} ms, slowest {max(times):.1f} ms"
    )


def median_get(daemon, entries):
    """Returns the microseconds of a gRPC get of a random entry, which is seldom a hot one."""
    client, generator, times = daemon.client(), random.Random(entries), []
    for _ in range(5000):
        key = kerncache.Key(f"key:{generator.randrange(entries):012}", config_hash="redis")
        start = time.perf_counter()
        assert client.get(key)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def seconds_to_start(daemon):
    daemon.stop()
    start = time.perf_counter()
    daemon.start()
    return time.perf_counter() - start


def scale(options):
    """100,000 entries of 200 B, and then 1,000,000, in about the least memory that holds them."""
    with Daemon("--memory-size", "512M") as daemon:
        for first, entries in (0, 100_000), (100_000, 1_000_000):
            fill(daemon.redis_socket, range(first, entries), 200)
            ready = statistics.median(seconds_to_start(daemon) for _ in range(options.repeats))
            grpc_us = median_get(daemon, entries)
            _, redis_us = redis_benchmark(daemon.redis_socket, entries, 200_000, 1)
            print(
                f"{entries:,} entries: ready in {ready:.2f} s, p50 get {grpc_us:.0f} us by gRPC, "
                f"{redis_us:.0f} us by the Redis protocol, peak {peak_memory(daemon) // MiB} MiB"
            )


def resident(options):
    """The same counts with the default memory_size, of entries with 190-byte keys and a chunk."""

    def megabytes(daemon):
        pages = Path(f"/proc/{daemon.process.pid}/statm").read_text().split()[1]
        return int(pages) * resource.getpagesize() // MiB

    with Daemon() as daemon:
        for first, entries in (0, 100_000), (100_000, 1_000_000):
            with connect(daemon.redis_socket) as redis, redis.makefile("rb") as replies:
                for start in range(first, entries, 1000):
                    numbers = range(start, start + 1000)
                    sets = [command("SET", f"{n:0172}", b"%01100d" % n) for n in numbers]
                    redis.sendall(b"".join(sets))
                    assert replies.read(5000) == b"+OK\r\n" * 1000
            peak, ready = peak_memory(daemon) // MiB, seconds_to_start(daemon)
            [usage] = daemon.stub("Admin").GetStats(admin_pb2.GetStatsRequest()).usage
            assert usage.entries == entries
            after = megabytes(daemon)
            daemon.stop()
            (daemon.data_dir / "db/CURRENT").unlink()
            print(
                f"{entries:,} entries: peak {peak} MiB while storing, {after} MiB after a restart "
                f"of {ready:.1f} s; a start with a salvage takes {seconds_to_start(daemon):.1f} s "
                f"and peaks at {peak_memory(daemon) // MiB} MiB"
            )


def cpu_seconds(daemon):
    """Of all its threads, ended ones too."""
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(daemon.process.pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def versus(options):
    """This build beside the one in --other, in turns: the daemon's CPU time, and the whole."""

    def by_redis(test, keys, size, requests, new=False):
        def run(daemon):
            command = ["redis-benchmark", "-s", daemon.redis_socket, "-t", test, "-q", "-c", 32]
            command += ["-r", 10**9 if new else keys, "-d", size, "-n", requests]
            subprocess.run(list(map(str, command)), capture_output=True, check=True)

        return f"Redis {test.upper()} {size} B{', new' * new}", keys, size, requests, run

    def by_grpc(test, keys, size, requests):
        value = random.Random(0).randbytes(size)

        def run(daemon):
            with daemon.client(timeout=60) as client:
                for number in range(requests):
                    key = kerncache.Key(f"key:{number % keys:012}", config_hash="redis")
                    if test == "put":
                        client.put(key, os.urandom(16) + value[16:])
                    else:
                        assert client.get(key)

        return f"gRPC {test} {size} B", keys, size, requests, run

    print(f"{'median of the turns':22} CPU us, this  other  ratio   time, ratio   load")
    for name, keys, size, requests, run in (
        by_redis("get", 10_000, 200, 40_000),
        by_redis("get", 100, MiB, 500),
        by_redis("set", 10_000, 200, 8_000),
        by_redis("set", 10_000, 200, 8_000, new=True),
        by_grpc("get", 1000, 200, 1000),
        by_grpc("get", 20, 4 * MiB, 40),
        by_grpc("put", 1000, 200, 400),
        by_grpc("put", 20, MiB, 40),
    ):
        with Daemon() as ours, Daemon(bin_dir=options.other) as theirs:
            cpu, wall = {ours: [], theirs: []}, {ours: [], theirs: []}
            for daemon in cpu:
                fill(daemon.redis_socket, range(keys), size)
                run(daemon)
            for turn in range(options.repeats):
                for daemon in (ours, theirs) if turn % 2 else (theirs, ours):
                    start, used = time.perf_counter(), cpu_seconds(daemon)
                    run(daemon)
                    cpu[daemon].append((cpu_seconds(daemon) - used) / requests * 1e6)
                    wall[daemon].append(time.perf_counter() - start)
        this, other = map(statistics.median, cpu.values())
        ratios = [statistics.median(map(operator.truediv, *each.values())) for each in (cpu, wall)]
        print(
            f"{name:22} {this:12.1f} {other:6.1f} {ratios[0]:6.2f} {ratios[1]:13.2f}",
            f"{os.getloadavg()[0]:6.1f}",
            flush=True,
        )


if __name__ == "__main__":
    others = lone, crowd, scale, resident, versus
    scenarios = {"get": gets} | {each.__name__: each for each in others}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", nargs="+", choices=scenarios)
    parser.add_argument("--threads", type=int, default=0, help="for redis-benchmark")
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    parser.add_argument("--other", help="for versus: the bin directory of another build")
    options = parser.parse_args()
    if "versus" in options.scenario and not options.other:
        parser.error("versus needs --other")
    for name in options.scenario:
        scenarios[name](options)
