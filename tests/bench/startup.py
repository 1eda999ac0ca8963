"""Times the starts of tests/workloads/worker.py with kerncache and with Redis, side by side.

Needs redis-server on PATH, the redis package, and an otherwise idle machine: CPU time is that of
the whole machine, so that it includes the servers and Inductor's subprocesses.
"""

import argparse
import base64
import collections
import contextlib
import dataclasses
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from kerncache.v1 import admin_pb2, cache_pb2
from support.calls import redis_client, redis_server
from support.daemon import Daemon
from support.workers import Outcome, Workers, through_kerncache, through_redis

SCENARIOS = {
    "cold": "workers of one rank start together on empty caches, and fill them for the others",
    "fetch": "the size of the stored graph, and the time to fetch its pickle",
    "warm": "one worker with empty local directories, after a restart of the daemon",
    "edit": "the same with --depth 3, and then stock PyTorch in a directory that it filled alone",
    "edit_redis": "the same through Redis, which keeps the result: run it once",
    "ranks": "workers of distinct ranks start together on an empty daemon",
}
FULL_RUN = ["cold", "fetch", "warm", "edit", "edit", "edit", "ranks", "warm", "warm", "edit_redis"]
WORK = ("graph_compile", "triton_compile", "compiler", "gemm_timing", "kernel_timing", "gpu_timing")
IDENTIFIED_WORK = ("triton_compile", "gemm_timing", "kernel_timing")


@dataclasses.dataclass
class Start:
    """Workers that were started together."""

    outcomes: list[Outcome]
    cpu_seconds: float

    def figures(self):
        def total(name):
            return sum(len(outcome.events[name]) for outcome in self.outcomes)

        def repeated(name):
            doers = collections.Counter(x for each in self.outcomes for x in set(each.events[name]))
            return sum(count - 1 for count in doers.values())

        return {
            "first_call_s": max(map(first_call_seconds, self.outcomes)),
            "cpu_s": round(self.cpu_seconds),
            "claims_saved_s": max(outcome.seconds_saved for outcome in self.outcomes),
            "winner_sets": len({outcome.events["winners"][-1] for outcome in self.outcomes}),
            **{name: total(name) for name in WORK},
            "done_twice": sum(map(repeated, IDENTIFIED_WORK)),
        }


def first_call_seconds(outcome):
    return outcome.report.get("first_call_s") or outcome.report["first_s"]


def median_ms(call):
    return round(1000 * statistics.median(timeit.repeat(call, number=1, repeat=5)), 1)


def machine_cpu_seconds():
    user, nice, system = Path("/proc/stat").read_text().split()[1:4]
    return (int(user) + int(nice) + int(system)) / os.sysconf("SC_CLK_TCK")


class Benchmark:
    def __init__(self, options, root, daemon, redis_socket):
        self.options = options
        self.root = root
        self.daemon = daemon
        self.redis_socket = redis_socket
        self.skipping = {"KERNCACHE_SKIP_TRACING": int(options.skip_tracing)}
        self.env = {"kerncache": through_kerncache(daemon) | self.skipping}
        if redis_socket:
            self.env["redis"] = through_redis(redis_socket)
        self.first_calls = collections.defaultdict(list)

    def cold(self):
        for cache in self.env:
            self.start("cold", cache, [self.env[cache]] * self.options.workers)
        self.daemon.stop()
        shutil.copytree(self.daemon.data_dir, self.root / "data")

    def fetch(self):
        self.restart_as_after_cold()
        client = self.daemon.client()
        (key,) = client.list_keys(kind="fx_graph")
        request = cache_pb2.ListRequest(filter={"kind": "fx_graph"})
        (entry,) = self.daemon.stub("Cache").List(request).entries
        disk_size = self.daemon.stub("Admin").GetStats(admin_pb2.GetStatsRequest()).disk_size
        print(
            f"fetch kerncache  bytes={entry.size} stored={entry.stored_size}",
            f"all_on_disk={disk_size} pickle_ms={median_ms(lambda: client.get_files(key))}",
        )
        if self.redis_socket:
            server = redis_client(self.redis_socket)
            name = max(server.scan_iter("pt2:fx-graph-*"), key=server.strlen)
            pickle_ms = median_ms(lambda: base64.b64decode(json.loads(server.get(name))["data"]))
            print(
                f"fetch redis      bytes={server.strlen(name)}",
                f"all_in_memory={server.info()['used_memory']} pickle_ms={pickle_ms}",
                f"get_ms={median_ms(lambda: server.get(name))}",
            )

    def warm(self):
        self.restart_as_after_cold()
        for cache in self.env:
            self.start("warm", cache, [self.env[cache]])

    def edit(self):
        self.restart_as_after_cold()
        self.start("edit", "kerncache", [self.env["kerncache"]], "--depth", "3")

        # Stock PyTorch. Its files hold absolute paths, so every start is in the same place, and the
        # version of ptxas, on which it and its subprocesses must agree.
        ptxas = Path(importlib.util.find_spec("torch").origin).parent / "bin/ptxas"
        env = {"TRITON_PTXAS_PATH": ptxas} if ptxas.exists() else {}
        local, filled = self.root / "local", self.root / "filled"
        if not filled.exists():
            self.start("alone", "local", [env], directory=local)
            local.rename(filled)
        shutil.copytree(filled, local)
        self.start("edit", "local", [env], "--depth", "3", directory=local)
        shutil.rmtree(local)

    def edit_redis(self):
        if self.redis_socket:
            self.start("edit", "redis", [self.env["redis"]], "--depth", "3")

    def restart_as_after_cold(self):
        self.daemon.stop()
        shutil.rmtree(self.daemon.data_dir)
        shutil.copytree(self.root / "data", self.daemon.data_dir)
        self.daemon.start()

    def ranks(self):
        count = self.options.workers
        with Daemon() as daemon:
            envs = [{"RANK": rank, "WORLD_SIZE": count} | self.skipping for rank in range(count)]
            self.start("ranks", "kerncache", [through_kerncache(daemon) | env for env in envs])

    def start(self, scenario, cache, envs, *args, directory=None):
        cpu_before, deadline = machine_cpu_seconds(), time.monotonic() + self.options.timeout
        model = (self.options.model or "").split()
        with Workers(self.root) as workers:
            workload = ("models.py", *model) if model else ("worker.py",)
            command = (*workload, "--mode", self.options.mode, *args)
            started = [workers.start(*command, env=env, directory=directory) for env in envs]
            outcomes = [worker.finish(deadline - time.monotonic()) for worker in started]
        figures = Start(outcomes, machine_cpu_seconds() - cpu_before).figures()
        print(f"{scenario:6}{cache:10}", *(f"{k}={v}" for k, v in figures.items()), flush=True)
        self.first_calls[scenario, cache].append(figures["first_call_s"])
        if self.options.log:
            details = [vars(outcome) for outcome in outcomes]
            print(
                json.dumps([scenario, cache, figures, details]), file=self.options.log, flush=True
            )

        # A cached graph names its maker's directory, and Inductor looks there for tuning results.
        if directory is None:
            for worker in started:
                shutil.rmtree(worker.directory)

    def sum_up(self):
        medians = {key: statistics.median(times) for key, times in self.first_calls.items()}
        print("\nMedian first call, of the slowest worker:")
        for (scenario, cache), seconds in medians.items():
            ours = medians.get((scenario, "kerncache"))
            ratio = f" {seconds / ours:6.2f} x kerncache's" if ours else ""
            print(f"{scenario:6}{cache:10}{seconds:7.1f} s{ratio}")


def main():
    epilog = "scenarios:\n" + "\n".join(f"  {name:12}{text}" for name, text in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=FULL_RUN)
    parser.add_argument("--no-redis", action="store_true", help="leave out the baseline")
    parser.add_argument("--mode", default="max-autotune-no-cudagraphs", help="torch.compile mode")
    parser.add_argument("--model", help="one of models.py's with its options, instead of worker.py")
    parser.add_argument("--skip-tracing", action="store_true", help="in kerncache's starts")
    parser.add_argument("--workers", type=int, default=8, help="how many start together")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one start")
    parser.add_argument("--log", type=argparse.FileType("w"), help="gets every worker's details")
    options = parser.parse_args()
    first, *later = options.scenarios
    if "cold" in later or (first != "cold" and set(options.scenarios) != {"ranks"}):
        parser.error("start with cold, which fills the caches, and name it only once")

    # Also lets Python compile torch's modules, for which the first scenario would otherwise pay.
    describe = (
        "print(torch.__version__, torch.cuda.is_available() and torch.cuda.get_device_name())"
    )
    imports = "import torch._inductor.compile_fx, triton"
    subprocess.run([sys.executable, "-c", f"{imports}; {describe}"], check=True)
    print(os.cpu_count(), "cores", flush=True)

    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kc-", dir="/tmp")))
        socket = None if options.no_redis else stack.enter_context(redis_server(root))
        benchmark = Benchmark(options, root, stack.enter_context(Daemon()), socket)
        for scenario in options.scenarios:
            getattr(benchmark, scenario)()
        benchmark.sum_up()


if __name__ == "__main__":
    main()
