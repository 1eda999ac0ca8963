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
from support.jit import EDITS, JOBS, KINDS, Jobs, is_installed, try_edits


def warm(jobs, job, args):
    """In turns: cold without kerncache and with it, warm, and from the tool's own directory."""
    first, rounds = jobs.run(job), []
    for number in range(args.repeats):
        own = {"home": jobs.root / f"own-{number}", "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": 1}
        jobs.daemon.cli("rm", "--all", "--kind", job if job in KINDS else "cute")
        cold = jobs.run(job, flags=None, **own), jobs.run(job)
        rounds.append([*cold, jobs.run(job), jobs.run(job, flags=None, **own)])
    seconds, whole = (
        [statistics.median(report[field] for report in each) for each in zip(*rounds, strict=True)]
        for field in ("seconds", "whole")
    )
    stock_cold, cold, ours, stock = seconds
    limit = min(stock_cold / 20, max(1.5 * stock, 0.05))
    compilers = sum(len(each[2]["compilers"]) for each in rounds)
    is_same = all(x["objects"] == first["objects"] for each in rounds for x in each[:3])
    print(
        f"{job}: cold {stock_cold:.2f} s, {cold:.2f} s with kerncache ({first['seconds']:.2f} s the"
        f" first time); warm {ours * 1e3:.0f} ms ({stock_cold / ours:.0f}x sooner; the target is"
        f" {limit * 1e3:.0f} ms) with {compilers} compilers; own directory {stock * 1e3:.0f} ms;"
        f" whole processes {', '.join(f'{each:.2f}' for each in whole)} s;"
        f" {'the same objects' if is_same else 'OTHER OBJECTS'}"
    )
    return is_same and not compilers


def together(jobs, job, args):
    """A compile stores its entries, so each is stored once if it is compiled once."""
    is_right = True
    for kill_first in False, True:
        jobs.daemon.cli("rm", "--all")
        before = jobs.puts()
        reports = jobs.run_together(job, {}, args.processes, kill_first)
        puts = jobs.puts() - before
        entries = sum(key.kind in KINDS for key in jobs.daemon.client().list_keys())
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
    parser.add_argument("--repeats", type=int, default=3, help="starts to take the median of")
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
