"""Times one user's small hits beside each kind of noisy neighbor. Needs root."""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import kerncache
from support.calls import MiB, peak_memory, redis_client
from support.daemon import Daemon
from support.noisy_neighbor import KINDS, noisy_neighbor


def p99s(gets, seconds):
    """In milliseconds. The protocols take turns, with a pause as a job would make."""
    times, end = [[] for _ in gets], time.monotonic() + seconds
    while time.monotonic() < end:
        for get, seen in zip(gets, times, strict=True):
            start = time.perf_counter()
            assert get() == b"small"
            seen.append(1000 * (time.perf_counter() - start))
            time.sleep(0.003)
    return [statistics.quantiles(seen, n=100, method="inclusive")[98] for seen in times]


def measure(kind, seconds):
    with Daemon("--memory-size", "64M") as daemon, redis_client(daemon.redis_socket) as redis:
        client, key = daemon.client(timeout=60), kerncache.Key("k")
        client.put(key, b"small")
        redis.set("k", b"small")
        gets = [lambda: client.get(key), lambda: redis.get("k")]
        alone = p99s(gets, seconds / 3)
        with noisy_neighbor(daemon, kind):
            beside = p99s(gets, seconds)
        cells = [f"{busy:6.1f} ({idle:4.1f})" for busy, idle in zip(beside, alone, strict=True)]
        peak = peak_memory(daemon) // MiB
        print(f"{kind:22}", *cells, f"{peak:8}", f"{os.getloadavg()[0]:5.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="*", help=f"of {', '.join(KINDS)}; by default all")
    parser.add_argument("--seconds", type=float, default=9)
    options = parser.parse_args()
    print(f"{'p99 in ms (and alone)':22} {'gRPC':>13} {'Redis':>13} peak MiB  load")
    for kind in options.kind or KINDS:
        measure(kind, options.seconds)
