"""Runs the jobs of workloads/jit_kernels.py, together or from an edited copy of their sources."""

import contextlib
import dataclasses
import importlib.util
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.daemon import BIN_DIR
from support.workers import WORKLOADS

# The packages that each job needs, and that its edits change.
JOBS = {
    "flash_attention": ["flash_attn", "quack"],
    "quack": ["quack"],
    "quack_softmax": ["quack"],
    "tilelang": ["tilelang"],
    "sglang": ["sglang"],
}
KINDS = ("cute", "tilelang", "sglang")


def is_installed(job):
    return all(map(importlib.util.find_spec, JOBS[job]))


class Jobs:
    """Each job has empty local directories, unless it is given a `home`."""

    def __init__(self, daemon, root):
        self.daemon, self.root = daemon, Path(root)

    def start(self, job, options=None, *, flags=(), home=None, checkout=None, **variables):
        """`flags` are those of `kerncache run`. With None, the job runs without it."""
        home = Path(home or tempfile.mkdtemp(dir=self.root))
        home.mkdir(exist_ok=True)
        places = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"], home)
        if checkout:
            places["PYTHONPATH"] = f"{checkout}:{os.environ.get('PYTHONPATH', '')}"
            places["TL_TEMPLATE_PATH"] = checkout / "templates"
        env = self.daemon.environment(**{k: str(v) for k, v in (places | variables).items()})
        command = [] if flags is None else [BIN_DIR / "kerncache", "run", *flags, "--"]
        command += [sys.executable, (checkout or WORKLOADS) / "jit_kernels.py"]
        command += [job, json.dumps(options or {})]
        with open(home / "stderr", "w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            process = subprocess.Popen(command, env=env, text=True, start_new_session=True, **pipes)
        process.errors = home / "stderr"
        return process

    def finish(self, process):
        """Returns the job's report, with kerncache's `messages`."""
        try:
            output, _ = process.communicate(timeout=500)
        finally:
            kill(process)
        errors = process.errors.read_text()
        assert process.returncode == 0, errors[-3000:]
        messages = [line for line in errors.splitlines() if line.startswith("kerncache: ")]
        assert not [x for x in messages if x.startswith(("kerncache: gave", "kerncache: not"))], (
            errors
        )
        return json.loads(output.splitlines()[-1]) | {"messages": messages}

    def run(self, *args, **options):
        """Adds the seconds of the `whole` process to the report."""
        started = time.perf_counter()
        report = self.finish(self.start(*args, **options))
        return report | {"whole": time.perf_counter() - started - report["digesting"]}

    def puts(self):
        """Without the digests of installed files, which any process may store."""
        return sum(self.daemon.counters(kind)["puts"] for kind in KINDS)

    def run_together(self, job, options, count, kill_first):
        """They begin to compile at one moment. The first may be killed while the rest wait."""
        processes = [self.start(job, options | {"wait": True}) for _ in range(count)]
        try:
            for process in processes:
                while (line := process.stdout.readline()) != "ready\n":
                    assert line, process.errors.read_text()
            first, *others = processes
            _release(first)
            if kill_first:
                _wait_until(self.daemon.leases)
                os.killpg(first.pid, signal.SIGSTOP)  # Else it may finish before another waits.
            for process in others:
                _release(process)
            if kill_first:
                _wait_until(lambda: any(lease.waiters for lease in self.daemon.leases()))
                kill(first)
            return [self.finish(process) for process in processes[kill_first:]]
        finally:
            for process in processes:
                kill(process)

    def check_out(self, job):
        """Returns a new copy of the job and of the sources that it compiles."""
        checkout = Path(tempfile.mkdtemp(prefix="checkout-", dir=self.root))
        shutil.copy(WORKLOADS / "jit_kernels.py", checkout)
        for package in JOBS[job]:
            source = Path(importlib.util.find_spec(package).submodule_search_locations[0])
            if package == "tilelang":  # The rest is mostly its compiler.
                source, package = source / "src", "templates"
            shutil.copytree(source, checkout / package)
        return checkout


def kill(process):
    if process.poll() is None:
        os.killpg(process.pid, 9)
        process.wait()


def _release(process):
    process.stdin.write("\n")
    process.stdin.flush()


def _wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@dataclasses.dataclass
class Edit:
    """Changes the job's objects. `new` may have a field for a number, which the seed chooses."""

    name: str
    file: str = ""
    old: str = ""
    new: str = ""
    options: dict = dataclasses.field(default_factory=dict)
    variables: dict = dataclasses.field(default_factory=dict)

    @contextlib.contextmanager
    def applied(self, checkout, number):
        if not self.file:
            yield
            return
        path = checkout / self.file
        text = path.read_text() if self.old else None
        assert text is None or self.old in text, f"{self.file} has no {self.old}"
        new = self.new.replace("{}", str(number))
        path.parent.mkdir(exist_ok=True)
        path.write_text(text.replace(self.old, new) if text else new)
        try:
            yield
        finally:
            path.write_text(text) if text else path.unlink()


_WAITS_LESS = "quack/sm90_utils.py", "warpgroup.wait_group(wg_wait)", "warpgroup.wait_group({})"
_SGLANG = "sglang/kernels/jit"
# The options that keep each job as small as its edits allow, and the edits.
EDITS = {
    "flash_attention": ({"backward": False}, [
        Edit("its kernel", "flash_attn/cute/flash_fwd_sm90.py", "self.buffer_align_bytes = 1024",
             "self.buffer_align_bytes = 1024; self.num_producer_regs = 24"),
        Edit("a helper", "flash_attn/cute/softmax.py", "math.log(2.0)", "math.log(2.{})"),
        Edit("a helper in QuACK", *_WAITS_LESS),
        Edit("a constant", "flash_attn/cute/utils.py", "math.log2(math.e)", "1.{}"),
        Edit("a constant, at run time", options={"assign": {"flash_attn.cute.utils.LOG2_E": 1.5}}),
        Edit("an argument", options={"causal": False}),
        Edit("an option", variables={"CUTE_DSL_LINEINFO": "1"}),
        Edit("the target", variables={"CUTE_DSL_ARCH": "sm_80", "FLASH_ATTENTION_ARCH": "sm_80"}),
    ]),
    "quack": ({}, [
        Edit("its kernel", "quack/gemm_sm90.py", ".wait_group(0)", ".wait_group(1)"),
        Edit("a helper", "quack/sm90_utils.py", "ACCUMULATE, True", "ACCUMULATE, False"),
        Edit("an argument", options={"tile": 64}),
        Edit("an option", variables={"CUTE_DSL_LINEINFO": "1"}),
        Edit("the target", options={"major": 10}, variables={"CUTE_DSL_ARCH": "sm_100a"}),
    ]),
    "tilelang": ({}, [
        Edit("its kernel", "jit_kernels.py", "T.clear(sums)", "T.fill(sums, {})"),
        Edit("a header", "templates/tl_templates/cuda/copy_sm90.h", "EVICT_NORMAL = 0x10",
             "EVICT_NORMAL = 0x1{}"),
        Edit("a constant", options={"block": 64}),
        Edit("an option", options={"flags": ["-Xptxas", "-O1"]}),
        Edit("a variable of nvcc's", variables={"NVCC_APPEND_FLAGS": "-Xptxas -O1"}),
        Edit("the target", options={"arch": "sm_80"}),
    ]),
    "sglang": ({"all": False}, [
        Edit("its kernel", f"{_SGLANG}/csrc/elementwise/add_constant.cuh", "src[idx] + kConstant",
             "src[idx] + {}0"),
        Edit("a helper", f"{_SGLANG}/include/sgl_kernel/utils.cuh", "(ptr)[offset];",
             "(ptr)[offset + {}];"),
        Edit("a header that hides another", f"{_SGLANG}/include/cstddef",
             new="#include_next <cstddef>\n#ifndef MARK\n#define MARK\nint mark = {};\n#endif\n"),
        Edit("a constant", options={"constant": 4}),
        Edit("a variable of nvcc's", variables={"NVCC_APPEND_FLAGS": "-Xptxas -O0"}),
        Edit("the target", options={"capability": [8, 0]}),
    ]),
}  # fmt: skip


def try_edits(jobs, job, seed, count=None):
    """Yields each edit's name, and the objects of a cold compile, of the cache and of no edit.

    The cache has the unedited job from another checkout, and all the edits before this one.
    """
    generator, (options, edits) = random.Random(seed), EDITS[job]
    unedited = jobs.run(job, options)["objects"]
    checkout = jobs.check_out(job)
    for edit in generator.sample(edits, count or len(edits)):
        with edit.applied(checkout, generator.randint(2, 7)):
            arguments = {"checkout": checkout, "PYTHONDONTWRITEBYTECODE": 1, **edit.variables}
            cold = jobs.run(job, options | edit.options, flags=None, **arguments)
            cached = jobs.run(job, options | edit.options, **arguments)
        yield edit.name, cold["objects"], cached["objects"], unedited
    shutil.rmtree(checkout)
