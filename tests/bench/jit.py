"""Times the jobs of workloads/jit_kernels.py, each start with empty local directories.

It needs no GPU, and launches nothing. Exits with 1 if a warm start compiles, if jobs that start
together compile twice, or if an object differs from a cold compile's.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.daemon import Daemon
from support.jit import EDITS, JOBS, Jobs, is_installed, try_edits


def warm(jobs, job, args):
    """Beside a cold start without kerncache, and the tool's own warm directory."""
    own = {"flags": None, "home": jobs.root / "own", "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": 1}
    cold, first = jobs.run(job, **own), jobs.run(job)
    pairs = [(jobs.run(job), jobs.run(job, **own)) for _ in range(args.repeats)]
    ours, stock = (statistics.median(pair[n]["seconds"] for pair in pairs) for n in (0, 1))
    compilers = sum(len(report["compilers"]) for report, _ in pairs)
    is_same = all(
        report["objects"] == cold["objects"] for report in [first, *(x for x, _ in pairs)]
    )
    print(
        f"{job}: cold {cold['seconds']:.2f} s, {first['seconds']:.2f} s with kerncache;"
        f" warm {ours * 1e3:.0f} ms ({cold['seconds'] / ours:.0f}x sooner) with {compilers}"
        f" compilers; own directory {stock * 1e3:.0f} ms;"
        f" {'the same objects' if is_same else 'OTHER OBJECTS'}"
    )
    return is_same and not compilers


def together(jobs, job, args):
    """A compile stores its entries, so each is stored once if it is compiled once."""
    is_right = True
    for kill_first in False, True:
        jobs.daemon.cli("rm", "--all")
        before = jobs.daemon.counters()
        reports = jobs.run_together(job, {}, args.processes, kill_first)
        puts = (jobs.daemon.counters() - before)["puts"]
        entries = len(list(jobs.daemon.client().list_keys()))
        results = {tuple(report["objects"]) for report in reports}
        print(
            f"{job}: {args.processes} at once{', the first killed' * kill_first}: {entries} entries"
            f" made {puts} times; {len(results)} set of objects"
        )
        is_right &= puts == entries > 0 and len(results) == 1
    return is_right


def edits(jobs, job, args):
    is_right = True
    for name, cold, cached, unedited in try_edits(jobs, job, args.seed) if job in EDITS else ():
        verdict = "as a cold compile" if cached == cold else "OTHER OBJECTS than a cold compile"
        print(f"{job}: {name}: {verdict}{'; THE EDIT HAD NO EFFECT' * (cold == unedited)}")
        is_right &= cached == cold != unedited
    return is_right


PARTS = {part.__name__: part for part in (warm, together, edits)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--repeats", type=int, default=3, help="warm starts to take the median of")
    parser.add_argument("--processes", type=int, default=8, help="that start together")
    parser.add_argument("--seed", type=int, default=0, help="of the edits")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
    failed = []
    for job in args.jobs:
        if not is_installed(job):
            print(f"{job}: skipped, since it needs {' and '.join(JOBS[job])}")
            continue
        with tempfile.TemporaryDirectory() as root, Daemon() as daemon:
            jobs = Jobs(daemon, root)
            failed += [f"{job} {part}" for part in args.parts if not PARTS[part](jobs, job, args)]
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
