"""Times the jobs of workloads/builds.py, each start with empty local directories.

With a GPU the jobs also run what they build. A job whose package is absent is left out. Exits with
1 if a warm start compiles or gives another result, or if jobs that start together compile twice.
"""

import argparse
import importlib.util
import json
import os
import shutil
import site
import statistics
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.daemon import BIN_DIR, REPOSITORY, Daemon

# For each job: its package, the kind of its entries, and how many start together.
JOBS = {
    "cuda_extension": ("torch", "cc", 8),
    "flashinfer": ("flashinfer", "cc", 0),
    "deep_gemm": ("deep_gemm", "cc", 4),
    "jax_step": ("jax", "jax", 4),
    "helion_search": ("helion", "autotune", 0),
    "aot_inductor": ("torch", "cc", 0),
}


def make_virtualenv(path, own_headers):
    """Has this Python's packages. With `own_headers`, torch's headers are a copy in a new place."""
    venv.create(path, symlinks=True)
    (packages,) = path.glob("lib/python*/site-packages")
    client = REPOSITORY / "client/python"
    lines = [
        str(client),
        *(f"import site; site.addsitedir({each!r})" for each in site.getsitepackages()),
    ]
    (packages / "inherited.pth").write_text("\n".join(lines) + "\n")
    shutil.copy(client / "kerncache.pth", packages)
    if own_headers and (spec := importlib.util.find_spec("torch")):
        (packages / "torch").mkdir()
        for part in Path(spec.origin).parent.iterdir():
            if part.name == "include":
                shutil.copytree(part, packages / "torch/include", copy_function=shutil.copy)
            else:
                (packages / "torch" / part.name).symlink_to(part)
    return path / "bin/python"


class Bench:
    def __init__(self, root, daemon):
        self.root, self.daemon = root, daemon
        self.first = make_virtualenv(root / "first", own_headers=False)
        self.second = make_virtualenv(root / "second", own_headers=True)

    def start(self, python, job, factor, cached=True, **variables):
        # Always the same for AOTInductor, whose code for a GPU names its cubins by their paths.
        home = tempfile.mkdtemp(dir=self.root)
        inductor = self.root / "inductor" if job == "aot_inductor" else Path(home, "inductor")
        shutil.rmtree(inductor, ignore_errors=True)
        env = self.daemon.environment(
            HOME=home,
            XDG_CACHE_HOME=f"{home}/.cache",
            XDG_RUNTIME_DIR=home,
            TMPDIR=home,
            TORCHINDUCTOR_CACHE_DIR=str(inductor),
            XLA_PYTHON_CLIENT_PREALLOCATE="false",
            **variables,
        )
        command = [BIN_DIR / "kerncache", "run", "--"] if cached else []
        command += [python, REPOSITORY / "tests/workloads/builds.py", job, f"--factor={factor}"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=env, **pipes)

    def finish(self, process):
        output, errors = process.communicate()
        if process.returncode:
            raise RuntimeError(f"{process.args} failed:\n{errors[-3000:]}")
        for line in errors.splitlines():
            if line.startswith(("kerncache: gave up", "kerncache: not caching")):
                print(f"  {line}")
        return json.loads(output.splitlines()[-1])

    def run(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def measure(self, job, args):
        """Returns whether all went as it should."""
        _, kind, together = JOBS[job]
        factor = args.layers if job == "jax_step" else 3
        before = self.daemon.counters(kind)
        cold = self.run(self.first, job, factor)
        filled = self.daemon.counters(kind)
        # AOTInductor's directories are named for the paths of torch's headers.
        python = self.first if job == "aot_inductor" else self.second
        warm, own = [], []
        directory = {"JAX_COMPILATION_CACHE_DIR": str(self.root / "jax")}
        if job == "jax_step":
            self.run(self.first, job, factor, cached=False, **directory)
        for _ in range(args.repeats):
            warm.append(self.run(python, job, factor))
            if job == "jax_step":
                own.append(self.run(python, job, factor, cached=False, **directory)["seconds"])
        stored, again = (filled - before)["puts"], self.daemon.counters(kind) - filled
        compiled = again["misses"] + again["rejected"]  # Not bypasses: `nvcc --version` is one.
        results = [cold["result"], *(each["result"] for each in warm)]
        if job == "helion_search":
            results = [result["block_sizes"] for result in results]
        is_same = all(result == results[0] for result in results)
        seconds = statistics.median(each["seconds"] for each in warm)
        print(
            f"{job}: cold {cold['seconds']:.2f} s with {stored} compiles; warm {seconds:.2f} s"
            f" ({cold['seconds'] / seconds:.1f}x) with {compiled} compiles;"
            f" {'the same result' if is_same else f'OTHER RESULTS: {results}'}"
        )
        if own:
            stock = statistics.median(own)
            print(f"  stock, with its own warm directory: {stock:.2f} s ({seconds / stock:.2f}x)")
        is_right = is_same and stored > 0 and not compiled
        if together:
            self.daemon.cli("rm", "--all", "--kind", kind)
            before = self.daemon.counters(kind)
            processes = [self.start(self.second, job, factor) for _ in range(together)]
            slowest = max(self.finish(process)["seconds"] for process in processes)
            made = (self.daemon.counters(kind) - before)["puts"]
            print(f"  {together} at once: {made} compiles, and the slowest takes {slowest:.2f} s")
            is_right &= made == stored
        return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--repeats", type=int, default=3, help="warm starts to take the median of")
    parser.add_argument("--layers", type=int, default=12, help="of the JAX model")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()}")
    sys.stdout.reconfigure(line_buffering=True)
    gpu = subprocess.getoutput("nvidia-smi -L") if shutil.which("nvidia-smi") else "no GPU"
    print(f"{gpu}; {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
    failed = []
    with tempfile.TemporaryDirectory() as root, Daemon() as daemon:
        bench = Bench(Path(root), daemon)
        for job in args.jobs or JOBS:
            if not importlib.util.find_spec(JOBS[job][0]):
                print(f"{job}: skipped, since {JOBS[job][0]} is absent")
                continue
            try:
                is_right = bench.measure(job, args)
            except RuntimeError as error:
                print(f"{job}: {error}")
                is_right = False
            if not is_right:
                failed.append(job)
                print(daemon.cli("why", "--limit", 4).stdout)
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
