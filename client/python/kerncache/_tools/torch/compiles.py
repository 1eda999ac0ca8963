"""Marks where a graph's compile begins and ends, and carries that into Inductor's subprocesses."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any

from kerncache._hooks.registry import enable
from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import Tally, tally, warn_on_error
from kerncache._session import Budget, Stopwatch, session
from kerncache._settings import RUN
from kerncache._tools.torch import switches

hook = Hook("in compile subprocesses")
HOOKS = (hook,)

_pending: set[Future[Any]] = set()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    from torch._inductor import config

    if session.link.budget:
        yield
        return
    _use_one_ptxas()
    session.link.budget, switches.state.private = Budget(), config.force_disable_caches
    try:
        yield
    finally:
        session.link.budget, switches.state.private = None, False


def _use_one_ptxas() -> None:
    """Inductor's subprocesses use torch's ptxas, and their parent may or may not get round to it.

    The version of ptxas is in Triton's key, so each kernel would have two names, and workers would
    miss each other's kernels by chance.
    """
    with warn_on_error("choosing ptxas"):
        from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path

        _set_triton_ptxas_path()


# A backward graph is compiled later, through the inner function alone.
@hook.wraps("torch._inductor.compile_fx", "compile_fx")
@hook.wraps("torch._inductor.compile_fx", "_compile_fx_inner")
def _compile_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with compiling():
        return original(*args, **kwargs)


@hook.wraps("torch._inductor.compile_worker.subproc_pool", "SubprocPool.submit")
def _submit(original: Function, self: Any, job_fn: Function, *args: Any, **kwargs: Any) -> Any:
    from torch._inductor import config

    errand = _Errand(
        functools.partial(job_fn, *args, **kwargs),
        dataclasses.replace(session.link.budget or Budget()),
        dataclasses.replace(switches.state, private=not switches.anything()),
        side_by_side=min(len(_pending) + 1, config.compile_threads or 1),
        run=os.environ.get(RUN.name, ""),
    )
    outer: Future[Any] = Future()
    outer.set_running_or_notify_cancel()
    inner = original(self, errand)
    _pending.add(inner)
    inner.add_done_callback(functools.partial(_pass_on, outer))
    return outer


@dataclasses.dataclass
class _Errand:
    """A job for a subprocess, with the state of its parent."""

    job: Callable[[], Any]
    budget: Budget
    state: switches.State
    side_by_side: int
    run: str

    def __call__(self) -> tuple[Any, Tally]:
        # The pool may be older than the parent's call to `enable`.
        os.environ[RUN.name] = self.run
        enable()
        if (earlier := session.link.budget) and earlier.id == self.budget.id:
            self.budget.seconds_left = min(self.budget.seconds_left, earlier.seconds_left)
        session.link.budget, switches.state = self.budget, self.state
        Stopwatch.share = 1 / self.side_by_side
        return self.job(), tally.hand_over()


def _pass_on(outer: Future[Any], inner: Future[tuple[Any, Tally]]) -> None:
    _pending.discard(inner)
    if error := CancelledError() if inner.cancelled() else inner.exception():
        outer.set_exception(error)
    else:
        result, counts = inner.result()
        tally.take_over(counts)
        outer.set_result(result)
