"""Marks where a graph's compile begins and ends, and carries that into Inductor's subprocesses."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from kerncache._plugins import enable
from kerncache._plugins.hook import Function, Hook
from kerncache._report import forgiving
from kerncache._session import Compile, session

hook = Hook("in compile subprocesses")
HOOKS = (hook,)


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    from torch._inductor import config

    if session.compile:
        yield
        return
    _use_one_ptxas()
    session.compile = Compile(private=config.force_disable_caches)
    try:
        yield
    finally:
        session.compile = None


def _use_one_ptxas() -> None:
    """Inductor's subprocesses use torch's ptxas, and their parent may or may not get round to it.

    The version of ptxas is in Triton's key, so each kernel would have two names, and workers would
    miss each other's kernels by chance.
    """
    with forgiving("choosing ptxas"):
        from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path

        _set_triton_ptxas_path()


# A backward graph is compiled later, through the inner function alone.
@hook.wraps("torch._inductor.compile_fx", "compile_fx")
@hook.wraps("torch._inductor.compile_fx", "_compile_fx_inner")
def _compile_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _compiling():
        return original(*args, **kwargs)


@hook.wraps("torch._inductor.compile_worker.subproc_pool", "SubprocPool.submit")
def _submit(original: Function, self: Any, job_fn: Function, *args: Any, **kwargs: Any) -> Any:
    compile = dataclasses.replace(session.compile or Compile(), private=not session.usable)
    return original(self, _run_job, compile, functools.partial(job_fn, *args, **kwargs))


def _run_job(compile: Compile, job: Callable[[], Any]) -> Any:
    enable()  # The pool may be older than the parent's call.
    if session.compile and session.compile.id == compile.id:
        left = session.compile.seconds_left_to_wait
        compile.seconds_left_to_wait = min(compile.seconds_left_to_wait, left)
    session.compile = compile
    return job()
