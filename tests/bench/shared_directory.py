"""Measures sharing through a directory, with a FUSE mount and a host name for each node.

Each mount adds --delay to every call, and caches names, absences and attributes for a minute.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import errno
import random
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.account import Account
from support.calls import MiB
from support.daemon import BIN_DIR, Daemon
from support.network_fs import Mount, disk_use, make_all_cold, on_host, sharing, write_at_once
from support.workers import Workers


class Cluster(contextlib.ExitStack):
    """Nodes with one new directory."""

    def __init__(self, options):
        super().__init__()
        self.options = options
        self.shared = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.workers = self.enter_context(
            Workers(self.enter_context(tempfile.TemporaryDirectory()))
        )

    def mount(self, **faults):
        delay_us = int(1000 * self.options.delay)
        return self.enter_context(Mount(self.shared, delay_us=delay_us, **faults))

    def daemons(self, *args):
        hosts = [f"node-{number}" for number in range(self.options.nodes)]
        return [self.enter_context(Daemon(*args, **sharing(self.mount(), host))) for host in hosts]

    def run_job(self, account, workload, mount=None):
        """Returns the outcome of a job with empty tool caches, and the seconds of all of `run`.

        As under Slurm, the job starts the daemon, which does not outlive it.
        """
        share = ["--share", mount.path] if mount else []
        env = account.variables | on_host(account.root.name)
        start = time.monotonic()
        prefix = [BIN_DIR / "kerncache", "run", *share, "--"]
        outcome = self.workers.run(*workload, env=env, prefix=prefix)
        seconds = time.monotonic() - start
        account.kill_daemon()
        return outcome, seconds

    def run_on_new_node(self, workload, mount):
        with Account() as account:
            return self.run_job(account, workload, mount)


def herd(options):
    """All nodes start cold, and need the same entries."""
    for kill in False, True:
        with Cluster(options) as cluster:
            nodes, start = cluster.daemons(), time.monotonic()
            made = make_all_cold(nodes, options.entries, kill_a_maker=kill)
            print(
                f"{len(nodes)} nodes{', a maker killed' * kill}: {len(set(made))} of",
                f"{options.entries} entries made {len(made)} times,",
                f"{time.monotonic() - start:.1f} s",
            )


def model(options):
    """A public model starts on a new node, and in turn with that on the node that compiled it."""
    workload, seconds = ["models.py", *shlex.split(options.model)], collections.defaultdict(list)
    with Cluster(options) as cluster, Account() as first:
        print(f"cold: {cluster.run_job(first, workload, cluster.mount())[1]:.1f} s", flush=True)
        for _ in range(options.rounds):
            mount = cluster.mount()
            starts = {
                "local": cluster.run_job(first, workload),
                "new node": cluster.run_on_new_node(workload, mount),
            }
            for name, (outcome, whole) in starts.items():
                seconds["whole process", name].append(whole)
                seconds["first result", name].append(outcome.report["first_s"])
                print(f"{name}: {whole:.1f} s, compiled {outcome.work}", *outcome.messages)
            print(f"the new node's metadata calls: {mount.control.calls}", flush=True)
    for measure in "whole process", "first result":
        local, new = (statistics.median(seconds[measure, name]) for name in starts)
        print(f"{measure}: local {local:.2f} s, new node {new:.2f} s, ratio {new / local:.2f}")


def damage(shared):
    """Leaves no entry sound, and adds foreign files."""
    generator = random.Random(0)
    for path in list(shared.glob("*/v1/*/entries/*/*")):
        data = bytearray(path.read_bytes())
        data[generator.randrange(len(data))] ^= 1
        path.write_bytes(generator.choice([data, data[: len(data) // 2], generator.randbytes(999)]))
        path.with_name(generator.randbytes(32).hex()).write_bytes(generator.randbytes(999))


def faults(options):
    """A job that checks its own result starts cold on a broken directory, beside one on none."""
    workload, later = ["small.py", "--objects"], collections.defaultdict(list)
    broken = {
        "frozen": {"frozen": 1},
        "full": {"write_error": errno.ENOSPC},
        "read-only": {"write_error": errno.EROFS},
        "damaged": {},
    }
    with Cluster(options) as cluster, concurrent.futures.ThreadPoolExecutor() as threads:
        cluster.run_on_new_node(workload, cluster.mount())
        for _ in range(options.rounds):
            damage(cluster.shared)
            for name, fault in broken.items():
                mounts = cluster.mount(**fault), None
                pair = threads.map(cluster.run_on_new_node, [workload] * 2, mounts)
                (outcome, whole), (_, plain) = pair
                later[name].append(whole - plain)
                print(f"{name}: {whole:.1f} s, beside {plain:.1f} s", *outcome.messages, flush=True)
    for name, seconds in later.items():
        print(f"{name}: {statistics.median(seconds):+.1f} s")


def budget(options):
    """The nodes together write ten times the directory's budget."""
    with Cluster(options) as cluster:
        limit = options.budget * MiB
        nodes = cluster.daemons("--remote-max-size", str(limit))
        write_at_once(nodes, 10 * limit, 100_000)
        uploads = sum(node.counters()["remote_uploads"] for node in nodes)
        print(
            f"{len(nodes)} nodes wrote {uploads * 100_000 / limit:.1f} times the budget;",
            f"the directory ends at {disk_use(cluster.shared) / limit:.2f} times",
        )


def main(*parts):
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:8}{part.__doc__}" for name, part in by_name.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("part", choices=by_name)
    parser.add_argument("--delay", type=float, default=2, help="in milliseconds")
    parser.add_argument("--nodes", type=int, default=16)
    parser.add_argument("--entries", type=int, default=100)
    parser.add_argument("--budget", type=int, default=32, help="in MiB")
    parser.add_argument("--model", default="llama --tiny --layers 1", help="as for models.py")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    by_name[options.part](options)


if __name__ == "__main__":
    main(herd, model, faults, budget)
