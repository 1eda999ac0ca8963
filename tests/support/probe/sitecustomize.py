"""Records the real work of a worker and its subprocesses, whichever cache is in use.

Inductor's counters will not do, because a hit replays those of the run that missed. Each line of
the file named by PROBE_LOG is [event, what it concerned].
"""

import atexit
import collections
import functools
import gc
import hashlib
import inspect
import json
import math
import os
import re
import signal
import sys
import time

from kerncache._hooks.imports import when_imported

# These observers run inside compiles, and must not be taken for code that a graph depends on.
__name__ = "kerncache.probe"

COMPILER = re.compile(r"(.*-)?(cc|gcc|[cg]\+\+|clang(\+\+)?|ptxas)(-.*)?")


def record(event, subject=""):
    with open(os.environ["PROBE_LOG"], "a") as log:
        log.write(json.dumps([event, subject]) + "\n")


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def after(module, name):
    """Has the decorated function called with the arguments of each call that returns.

    An infinite time does not count: it is for a config that spills registers, and is never run.
    """

    def install(observer):
        *classes, attribute = name.split(".")
        owner = functools.reduce(getattr, classes, sys.modules[module])
        member = inspect.getattr_static(owner, attribute)
        original = getattr(member, "__func__", member)

        @functools.wraps(original)
        def observed(*args, **kwargs):
            result = original(*args, **kwargs)
            if not (isinstance(result, float) and math.isinf(result)):
                observer(*args, **kwargs)
            return result

        setattr(owner, attribute, observed if member is original else type(member)(observed))

    return lambda observer: when_imported(module, lambda: install(observer))


def compiler_started(event, details):
    if event != "subprocess.Popen" or "-o" not in (command := details[1]):
        return
    if COMPILER.fullmatch(program := os.path.basename(command[0])):
        record("compiler", program)


sys.addaudithook(compiler_started)


def triton_finished(*, metadata, cache_hit, **_):
    if not cache_hit:
        record("triton_compile", f"{metadata['name']} {metadata['hash'][:12]}")


when_imported(
    "triton.knobs",
    lambda: setattr(sys.modules["triton.knobs"].compilation, "listener", triton_finished),
)


@after("torch._inductor.compile_fx", "fx_codegen_and_compile")
def graph_compiled(*args, **kwargs):
    record("graph_compile")
    while os.path.exists(os.getenv("PROBE_HOLD", "")):  # So that a test can act under the lease.
        time.sleep(0.05)


@after("torch._inductor.select_algorithm", "AlgorithmSelectorCache.benchmark_in_current_process")
def gemm_timed(cls, choices, input_nodes, *args, **kwargs):
    inputs = [cls.key_of(node) for node in input_nodes]
    for choice in choices:
        record("gemm_timing", f"{inputs} {digest(choice.hash_key())}")


@after("torch._inductor.runtime.triton_heuristics", "CachingAutotuner.bench")
def kernel_timed(self, launcher, *args, **kwargs):
    identity = digest([self.fn.src, self.size_hints, self.triton_meta["signature"]])
    record("kernel_timing", f"{self.fn.__name__} {identity} {launcher.config}")


def gpu_timed(*args, **kwargs):
    """Every timing on the GPU comes through here, including those of fusions and padding."""
    record("gpu_timing")


for benchmarker in ("TritonBenchmarker", "InductorBenchmarker"):
    after("torch._inductor.runtime.benchmarking", f"{benchmarker}.benchmark_gpu")(gpu_timed)


@after("torch._inductor.output_code", "CompiledFxGraph.__call__")
def graph_ran(self, inputs):
    module = getattr(self.current_callable, "__globals__", {})
    kernels = [
        (kernel.fn.src, [str(launcher.config) for launcher in kernel.launchers])
        for _, kernel in sorted(module.items())
        if type(kernel).__name__ == "CachingAutotuner"
    ]
    record("winners", digest([kernels, re.findall(r"extern_kernels\.\w+", self.source_code)]))


def sample_own_time(interval=0.002):
    """Adds up the main thread's time in kerncache and in what it alone imports or calls."""
    own, last = collections.Counter(), time.monotonic()

    def sample(signum, frame):
        nonlocal last
        elapsed, last = time.monotonic() - last, time.monotonic()
        while frame:
            module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
            package = module.partition(".")[0]
            # The job's own imports of torch's modules pass through our finder and loader.
            if package == "kerncache" and module not in (__name__, when_imported.__module__):
                own[f"{module}.{function}"] += elapsed
            if package in ("kerncache", "torch", "triton", "__main__"):
                return
            frame = frame.f_back

    # A collection is the whole process's cost. The signal that it delays then finds this frame.
    gc.callbacks.append(lambda phase, info: None)
    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, interval, interval)
    atexit.register(lambda: record("own_seconds", own))
    atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)


def time_recording():
    """Records how long each call takes that only serves `kerncache report`, in any thread."""
    times = []

    def timed(function, *args, **kwargs):
        started = time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            times.append(time.perf_counter() - started)

    def install(module, cls, name):
        owner = getattr(sys.modules[module], cls, sys.modules[module])
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: timed(original, *args, **kwargs))

    for module, *rest in (
        ("kerncache._session.accounts", "Accounts", "add_span"),
        ("kerncache._client.transport", "Transport", "report"),
        ("kerncache._tools.torch.spans", "", "name_and_place"),
    ):
        when_imported(module, functools.partial(install, module, *rest))
    atexit.register(lambda: [record("recording_seconds", each) for each in times])


if os.environ.pop("PROBE_RECORDING", None):
    time_recording()
if os.getenv("PROBE_QUICK_EXIT"):  # Collecting torch's objects is a quarter of a small job.
    atexit.register(gc.freeze)
if os.environ.pop("PROBE_OWN_TIME", None):  # Not in its subprocesses.
    sample_own_time()
