"""Times the starts of public models, from tests/workloads/models.py, each beside its comparisons.

Every model starts cold, as rank 0 of 2 and without --skip-tracing. Then come rounds of warm starts,
which take turns, and the medians are printed: of the whole process from exec to exit, and from
torch.compile to the first result. Only `local` keeps a local directory: it is stock PyTorch, in the
one that its own cold start, `stock`, has left. Give it an otherwise idle host.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import importlib.util
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.calls import free_address, redis_server
from support.daemon import Daemon
from support.workers import Workers, through_kerncache, through_redis

MODELS = ["llama", "qwen", "flux", "convnext", "bert"]
_SHOWN = ("first_s", "steady_ms", "peak_mb", "err", "graphs_traced", "aot", "fx")
STARTS = {
    "warm": "kerncache, as the same rank",
    "rank": "kerncache, as rank 5 of 8, without --skip-tracing",
    "traces": "kerncache, without --skip-tracing",
    "check": "kerncache, with --skip-tracing=check, once and at the end",
    "sampled": "as warm, once and at the end, to show where kerncache's own time goes",
    "local": "stock PyTorch with a warm local directory, after a cold start of its own",
    "eager": "no compile at all, by TORCHDYNAMO_DISABLE=1",
    "redis": "stock PyTorch with Redis, after a cold start of its own",
}


class Model:
    def __init__(self, arguments, root, stack, options):
        self.name = arguments
        self.arguments = [*shlex.split(arguments), *shlex.split(options.arguments)]
        self.root = Path(tempfile.mkdtemp(dir=root))
        self.workers = stack.enter_context(Workers(self.root))
        self.daemon = stack.enter_context(Daemon())
        self.redis = "redis" in options.starts and stack.enter_context(redis_server(self.root))
        self.timeout = options.timeout
        self.skipping = {"KERNCACHE_SKIP_TRACING": int(options.skip_tracing)}
        self.outcomes = collections.defaultdict(list)

    def start_all(self, options):
        peers = {"local": "stock", "redis": "cold_redis"}
        cold = ["cold", *(peers[name] for name in options.starts if name in peers)]
        with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(self.start, cold))
        once = [name for name in options.starts if name in ("check", "sampled")]
        timed = [name for name in options.starts if name not in once]
        for name in *["store_frames"] * options.skip_tracing, *timed * options.rounds, *once:
            self.start(name)

    def start(self, name):
        ours = through_kerncache(self.daemon) | {"RANK": 0, "WORLD_SIZE": 2} | self.skipping
        # Stock PyTorch and its subprocesses must agree on ptxas, as the plug-in makes them.
        ptxas = Path(importlib.util.find_spec("torch").origin).parent / "bin/ptxas"
        stock = {"TRITON_PTXAS_PATH": ptxas} if ptxas.exists() else {}
        env = {
            "rank": ours | {"RANK": 5, "WORLD_SIZE": 8, "KERNCACHE_SKIP_TRACING": 0},
            "cold": ours | {"KERNCACHE_SKIP_TRACING": 0},
            "traces": ours | {"KERNCACHE_SKIP_TRACING": 0},
            "check": ours | {"KERNCACHE_SKIP_TRACING": "check"},
            "sampled": ours | {"PROBE_OWN_TIME": 1},
            "local": stock,
            "stock": stock,
            "eager": {"TORCHDYNAMO_DISABLE": 1},
            "redis": through_redis(self.redis),
            "cold_redis": through_redis(self.redis),
        }.get(name, ours)
        directory = self.root / "local" if name in ("stock", "local") else None
        worker = self.workers.start("models.py", *self.arguments, env=env, directory=directory)
        self.outcomes[name].append(outcome := worker.finish(self.timeout))
        counts = {cache: outcome.report[cache] for cache in _SHOWN}
        print(
            f"{self.name}: {name}",
            f"{outcome.seconds:.2f} s",
            counts,
            *outcome.messages,
            sep=" | ",
            flush=True,
        )

    def median(self, name):
        return statistics.median(outcome.report["first_s"] for outcome in self.outcomes[name])

    def process(self, name):
        return statistics.median(outcome.seconds for outcome in self.outcomes[name])

    def added(self):
        """What compiling adds to a warm process, over what it adds to stock's."""
        eager = self.process("eager")
        return (self.process("warm") - eager) / (self.process("local") - eager)

    def sum_up(self):
        times = {
            name: self.median(name) for name in ("cold", "stock", *STARTS) if self.outcomes[name]
        }
        claimed = statistics.median(outcome.seconds_saved for outcome in self.outcomes["warm"])
        print(
            f"{self.name:24}",
            *(f"{name}={self.process(name):.2f}/{first:.2f}" for name, first in times.items()),
            f"saved={times['cold'] - times['warm']:.1f} claimed={claimed:.1f}",
        )
        for sampled in self.outcomes["sampled"]:
            (by_function,) = map(collections.Counter, sampled.events["own_seconds"])
            own, longest = by_function.total(), by_function.most_common(8)
            print(f"    own={own:.2f} ({own / sampled.report['first_s']:.1%}):", end=" ")
            print(*(f"{name}={seconds:.2f}" for name, seconds in longest))

    def start_group(self, size):
        """Cold ranks of one process group, all on the first device."""
        host, port = free_address().split(":")
        group = {"MASTER_ADDR": host, "MASTER_PORT": port, "WORLD_SIZE": size}
        envs = [through_kerncache(self.daemon) | group | {"RANK": rank} for rank in range(size)]
        ranks = [self.workers.start("models.py", *self.arguments, env=env) for env in envs]
        outcomes = [rank.finish(self.timeout) for rank in ranks]
        print(
            f"{self.name}: {size} cold ranks",
            f"first_s={max(outcome.report['first_s'] for outcome in outcomes)}",
            f"err={max(outcome.report['err'] for outcome in outcomes)}",
            f"graph_compiles={sum(len(outcome.events['graph_compile']) for outcome in outcomes)}",
            f"graphs={len(list(self.daemon.client().list_keys(kind='fx_graph')))}",
        )


def main():
    epilog = "starts:\n" + "\n".join(f"  {name:8}{text}" for name, text in STARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=MODELS, help="each with its options, quoted")
    parser.add_argument("--arguments", default="", help='for every model, such as "--layers 2"')
    parser.add_argument("--starts", nargs="+", choices=STARTS, default=["warm", "local", "eager"])
    parser.add_argument("--skip-tracing", action="store_true", help="in kerncache's starts")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--jobs",
        type=int,
        default=1,
        help="how many models run at a time; above 1, a model's cold starts also run together",
    )
    parser.add_argument("--group", type=int, metavar="RANKS", help="only start a group, cold")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one start")
    options = parser.parse_args()
    if "warm" not in options.starts:
        parser.error("the other starts are compared with warm")

    describe = (
        "print(torch.__version__, torch.cuda.is_available() and torch.cuda.get_device_name())"
    )
    subprocess.run([sys.executable, "-c", f"import torch; {describe}"], check=True)
    with contextlib.ExitStack() as stack:
        root = stack.enter_context(tempfile.TemporaryDirectory(prefix="kc-", dir="/tmp"))
        models = [Model(arguments, root, stack, options) for arguments in options.models]
        if options.group:
            for model in models:
                model.start_group(options.group)
            return

        with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(lambda model: model.start_all(options), models))
        print("\nSeconds of the whole process / from torch.compile to the first result:")
        for model in models:
            model.sum_up()
        if "local" in options.starts:
            pairs = ("warm", "local"), ("traces", "local"), ("cold", "stock")
            for ours, theirs in (pair for pair in pairs if models[0].outcomes[pair[0]]):
                whole, first = (
                    statistics.geometric_mean(time(x, theirs) / time(x, ours) for x in models)
                    for time in (Model.process, Model.median)
                )
                print(f"speed of {ours} over {theirs}, geometric mean: {whole:.2f}/{first:.2f}")
        if {"local", "eager"} <= set(options.starts):
            added = [max(model.added(), 0.01) for model in models]
            print("added to the process, warm over local:", *(f"{each:.2f}" for each in added))
            print(f"geometric mean: {statistics.geometric_mean(added):.2f}")


if __name__ == "__main__":
    main()
