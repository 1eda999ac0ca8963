"""Measures what `kerncache report` claims, how soon it answers, and what recording costs.

saved     a run's time saved, beside its cold start's time less its warm start's
scale     `report` and the overview, on a daemon with many runs and entries
overhead  the time that a warm start spends on recording
"""

import argparse
import concurrent.futures
import json
import random
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from kerncache.v1 import cache_pb2 as pb
from support.daemon import BIN_DIR, Daemon
from support.runs import Run, graph
from support.workers import Workers

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]


def start(daemon, root, model, ranks=1, flags=(), **variables):
    """Runs a job with empty local directories, and returns its outcome and its report."""
    prefix = [BIN_DIR / "kerncache", "run", *flags, "--"]
    if ranks > 1:
        prefix += [*TORCHRUN, f"--nproc-per-node={ranks}"]
    arguments = shlex.split(model) + ["--ddp"] * (ranks > 1)
    env = {"KERNCACHE_ENDPOINT": daemon.endpoint, "OMP_NUM_THREADS": 1, **variables}
    with Workers(root) as workers:
        outcome = workers.run("models.py", *arguments, prefix=prefix, env=env)
    return outcome, json.loads(daemon.cli("report", "--json").stdout)


def saved(options, root):
    for ranks in options.ranks:
        for flags in ([], ["--skip-tracing"]):
            measured, claimed = [], []
            for _ in range(options.rounds):
                with Daemon() as daemon:
                    cold, _ = start(daemon, root, options.model, ranks, flags)
                    warm, report = start(daemon, root, options.model, ranks, flags)
                measured.append(cold.seconds - warm.seconds)
                claimed.append(float(report["run"]["saved"].removesuffix("s")))
            ratios = [claim / real for claim, real in zip(claimed, measured, strict=True)]
            print(
                f"ranks={ranks} {''.join(flags):14}",
                f"cold less warm={statistics.median(measured):.1f}",
                f"claimed={statistics.median(claimed):.1f} ratios:",
                *(f"{each:.2f}" for each in ratios),
                flush=True,
            )


def play(run, number, kernels, processes=1, torch="2.11.0 abc"):
    """A job with a graph of its own, whose fields are as many as a real one's, and its kernels."""
    settings = {f"inductor.setting_{n}": "True" for n in range(130)}
    ops = " ".join(f"op{n}(input,{number})" for n in random.Random(number).sample(range(200), 40))
    spans = [run.use(*graph(ops, number, torch, **settings), 1, 20, subject="Model", group="0/0")]
    for n in range(kernels):
        key = pb.Key(kind="triton", name=f"{number}-{n}", config_hash=torch)
        spans.append(run.use(key, {"torch": torch, "gpu": "H100"}, 2 + n / kernels, 0.5 / kernels))
    for pid in range(processes):
        run.report(*spans, pid=pid + 1)


def scale(options, root):
    with Daemon() as daemon:
        channel, token = daemon.channel(), daemon.token()

        def add(number):
            run = Run(channel, token, str(number), f"job-{number % 300}")
            play(run, number, options.entries // options.runs - 1)

        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            list(threads.map(add, range(options.runs)))
        for torch in ("2.11.0 abc", "2.12.1 def"):
            play(Run(channel, token, torch, "large"), options.runs, 50, 1000, torch)
        print(daemon.cli("du", "--by", "kind").stdout, flush=True)
        daemon.restart()

        page = Path(root, "page.html")
        for words in (
            ["report", "--label", "job-7"],
            ["report", "--run", "299"],
            ["report", "--label", "large"],
            ["report", "--label", "large", "-o", page],
            ["runs"],
            ["why"],
            ["report", "--overview", "-o", page],
        ):
            times = []
            for _ in range(options.rounds):
                started = time.perf_counter()
                daemon.cli(*words)
                times.append(time.perf_counter() - started)
            shown = " ".join(getattr(word, "name", word) for word in words)
            print(f"{shown:36} median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")
        kept = json.loads(daemon.cli("report", "--overview", "--json").stdout)["runs"]
        files = (daemon.data_dir / "activity").rglob("*")
        print(f"{kept} runs take {sum(x.stat().st_blocks for x in files) / 2048:.0f} MiB of disk")


def overhead(options, root):
    with Daemon() as daemon:
        for flags in ([], ["--skip-tracing"]):
            start(daemon, root, options.model, flags=flags)
            outcome, _ = start(daemon, root, options.model, flags=flags, PROBE_RECORDING=1)
            seconds = sum(calls := outcome.events["recording_seconds"])
            print(
                f"{''.join(flags):14} {seconds * 1e3:.1f} ms in",
                f"{len(calls)} calls: {seconds / outcome.seconds:.2%}",
                f"of the process, {seconds / outcome.report['first_s']:.2%} of the first result",
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    measures = {each.__name__: each for each in (saved, scale, overhead)}
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--model", default="qwen --tiny --layers 2", help="as models.py takes it")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--entries", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="kc-", dir="/tmp") as root:
        measures[options.measure](options, root)


if __name__ == "__main__":
    main()
