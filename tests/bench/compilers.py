"""Times `kerncache cc` beside ccache and sccache, and says whether each gives the right object.

A peer that is not on the PATH is left out. No GPU is needed.
"""

import argparse
import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.compilers import WRAPPER, write
from support.daemon import Daemon

KERNEL = "__global__ void add(float* x) { x[threadIdx.x] += SALT; }\n"
SOURCES = {
    "one kernel": KERNEL,
    "Thrust": "#include <thrust/device_vector.h>\n#include <thrust/reduce.h>\n"
    "float sum(thrust::device_vector<float>& x) { return thrust::reduce(x.begin(), x.end()); }\n"
    + KERNEL,
    "torch extension": "#include <torch/types.h>\n" + KERNEL,
}

# Each case is what to change between two compiles. The second object must hold "is new".
OLD = {
    "k.cu": """#include <system.h>
#ifndef __CUDA_ARCH__
#define HOST "is old"
#else
#define HOST ""
#endif
#ifndef NEW
#define ADDED "is old"
#else
#define ADDED "is new"
#endif
const char* texts[] = {HOST, SYSTEM, ADDED};
""",
    "system/system.h": '#define SYSTEM "is old"\n',
    "early/other.h": "",
}
CASES = {
    "an edit that only the host's pass sees": ({"k.cu": OLD["k.cu"].replace("old", "new", 1)}, {}),
    "a changed -isystem header": ({"system/system.h": '#define SYSTEM "is new"\n'}, {}),
    "a new header that hides another": ({"early/system.h": '#define SYSTEM "is new"\n'}, {}),
    "NVCC_APPEND_FLAGS": ({}, {"NVCC_APPEND_FLAGS": "-DNEW"}),
}


@contextlib.contextmanager
def launchers(root, daemon):
    """Yields each tool's words and environment, by its name."""
    base = daemon.environment(XDG_RUNTIME_DIR=str(root))
    found = {"bare": ([], base), "kerncache": (WRAPPER, base)}
    with contextlib.ExitStack() as servers:
        if shutil.which("ccache"):
            version = subprocess.getoutput("ccache --version").split()[2]
            found[f"ccache {version}"] = ["ccache"], base | {"CCACHE_DIR": f"{root}/ccache"}
            depend = {"CCACHE_DIR": f"{root}/depend", "CCACHE_DEPEND": "1"}
            found["ccache, depend_mode"] = ["ccache"], base | depend
        if shutil.which("sccache"):
            with socket.create_server(("127.0.0.1", 0)) as unused:
                port = str(unused.getsockname()[1])
            env = base | {"SCCACHE_DIR": f"{root}/sccache", "SCCACHE_SERVER_PORT": port}
            found[subprocess.getoutput("sccache --version")] = ["sccache"], env
            subprocess.run(["sccache", "--start-server"], env=env, check=True, capture_output=True)
            servers.callback(
                subprocess.run, ["sccache", "--stop-server"], env=env, capture_output=True
            )
        yield found


def timed(launcher, command, directory, **variables):
    words, env = launcher
    started = time.perf_counter()
    subprocess.run([*words, *command], cwd=directory, env=env | variables, check=True)
    return time.perf_counter() - started


def settle():
    """ccache trusts no file that is less than a second old, and kerncache reads such a file."""
    time.sleep(2.1)


def time_source(name, tools, daemon, directory, args):
    command = ["nvcc", "-c", "k.cu", "-o", "k.o", "-MD", "-MF", "k.d", "-arch=sm_90", "-O3"]
    if name == "torch extension":
        from torch.utils.cpp_extension import include_paths

        command += ["-std=c++20", "--expt-relaxed-constexpr"]
        command += [word for path in include_paths() for word in ("-isystem", path)]
    write(directory, {"k.cu": SOURCES[name]})
    settle()
    misses = {tool: [] for tool in tools}
    own = []
    for salt in range(args.misses):
        for tool, launcher in tools.items():
            misses[tool].append(timed(launcher, [*command, f"-DSALT={salt}"], directory))
        # The compiler's own time varies by more than the wrapper takes. The entry has the former,
        # with what tracing adds to it.
        entries = json.loads(daemon.cli("ls", "--json").stdout)["entries"]
        newest = max(entries, key=lambda entry: entry["create_time"])
        own.append(misses["kerncache"][-1] - float(newest["cost"].removesuffix("s")))
    hits = {tool: [] for tool in tools if tool != "bare"}
    for _ in range(args.hits):
        for tool, times in hits.items():
            if sum(times) < 10:
                times.append(timed(tools[tool], [*command, "-DSALT=0"], directory))

    bare, headers = statistics.median(misses["bare"]), (directory / "k.d").read_text().count("\n")
    print(f"\n{name}: about {headers} headers; the bare compiler takes {bare:.2f} s")
    for tool, times in hits.items():
        miss = statistics.median(misses[tool])
        print(
            f"  {tool:22} hit {statistics.median(times) * 1000:8.1f} ms"
            f"   miss {miss:6.2f} s ({miss / bare - 1:+.1%})"
        )
    extra = statistics.median(own)
    print(
        f"  besides the traced compile, a miss takes {extra * 1000:.0f} ms ({extra / bare:.1%})",
        flush=True,
    )


def try_case(name, tools, root):
    edit, variables = CASES[name]
    command = ["nvcc", "-c", "k.cu", "-o", "k.o", "-MMD", "-MF", "k.d", "-Iearly"]
    command += ["-isystem", "system", f"-DCASE={list(CASES).index(name)}"]
    directories = {tool: write(tempfile.mkdtemp(dir=root), OLD) for tool in tools}
    settle()
    for tool, directory in directories.items():
        timed(tools[tool], command, directory)
        write(directory, edit)
    settle()
    verdicts = {}
    for tool, directory in directories.items():
        timed(tools[tool], command, directory, **variables)
        verdicts[tool] = "right" if b"is new" in (directory / "k.o").read_bytes() else "STALE"
    print(
        f"{name}:", "; ".join(f"{tool} {verdict}" for tool, verdict in verdicts.items()), flush=True
    )
    return verdicts["kerncache"] == "right"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", nargs="*", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--misses", type=int, default=3, help="how many to take the median of")
    parser.add_argument("--hits", type=int, default=31)
    args = parser.parse_args()
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
    with (
        tempfile.TemporaryDirectory() as root,
        Daemon() as daemon,
        launchers(root, daemon) as tools,
    ):
        is_right = [try_case(name, tools, root) for name in CASES]
        for name in args.sources:
            time_source(name, tools, daemon, Path(tempfile.mkdtemp(dir=root)), args)
    return 0 if all(is_right) else 1


if __name__ == "__main__":
    sys.exit(main())
