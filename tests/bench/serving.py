"""Times how the daemon serves, beside a real Redis where Redis can do the same.

Needs redis-server and redis-benchmark on PATH, the redis package, and an otherwise idle machine.
"""

import argparse
import concurrent.futures
import csv
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import kerncache
from support.calls import MiB, peak_memory, redis_client, redis_server
from support.daemon import Daemon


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
    """100,000 entries of 200 B, and then 1,000,000, with 64 MiB for hot values."""
    with Daemon("--memory-size", "64M") as daemon:
        for first, entries in (0, 100_000), (100_000, 1_000_000):
            fill(daemon.redis_socket, range(first, entries), 200)
            ready = statistics.median(seconds_to_start(daemon) for _ in range(options.repeats))
            grpc_us = median_get(daemon, entries)
            _, redis_us = redis_benchmark(daemon.redis_socket, entries, 200_000, 1)
            print(
                f"{entries:,} entries: ready in {ready:.2f} s, p50 get {grpc_us:.0f} us by gRPC, "
                f"{redis_us:.0f} us by the Redis protocol, peak {peak_memory(daemon) // MiB} MiB"
            )


if __name__ == "__main__":
    scenarios = {"get": gets, "crowd": crowd, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", nargs="+", choices=scenarios)
    parser.add_argument("--threads", type=int, default=0, help="for redis-benchmark")
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    options = parser.parse_args()
    for name in options.scenario:
        scenarios[name](options)
