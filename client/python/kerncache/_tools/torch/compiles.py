"""Fills in the context of a compile, and carries it into Inductor's subprocesses."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any

from kerncache._hooks.collector import without_full_collections
from kerncache._hooks.registry import enable
from kerncache._hooks.wrapping import Function
from kerncache._report import Tally, quiet_when, tally, warn_on_error
from kerncache._session import session
from kerncache._session.context import Budget, CompileContext, context
from kerncache._settings import RUN
from kerncache._tools.torch import internals, switches
from kerncache._tools.torch.internals import COMPILES, FRESH_CACHES, SUBPROCESSES
from kerncache._tools.torch.state import patches

_pending: set[Future[Any]] = set()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    if context.budget:
        yield
        return
    # Inductor's subprocesses use torch's ptxas, and their parent only sometimes. Its version is in
    # Triton's key, so a kernel would otherwise have two keys, depending on who compiled it.
    with warn_on_error("choosing ptxas"):
        internals.compile_tasks._set_triton_ptxas_path()
    # Newer releases of torch keep settings per thread, so compile threads could not read this one.
    context.budget, context.private = Budget(), internals.inductor_config.force_disable_caches
    context.may_still_hit = True
    try:
        with _without_full_collections(), patches.own_changes():
            yield
    finally:
        context.budget, context.private, context.may_still_hit = None, False, False
        context.paddings.clear()


def _without_full_collections() -> contextlib.AbstractContextManager[None]:
    """They take a tenth of a compile, and free little. Newer releases of torch defer them too."""
    if internals.dynamo_config.optional("gc_gen2_threshold_during_compile"):
        return contextlib.nullcontext()
    return without_full_collections()


@internals.TRACING.wraps("_compile", may_raise=True)
def _compile_frame(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _without_full_collections():
        return original(*args, **kwargs)


# A backward graph is compiled later, through the inner function alone.
@COMPILES.wraps("compile_fx", "_compile_fx_inner")
def _compile_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with compiling():
        return original(*args, **kwargs)


@FRESH_CACHES.wraps("fresh_cache")
@contextlib.contextmanager
def _fresh_cache(original: Function, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    context.open_fresh_caches += 1
    try:
        with original(*args, **kwargs) as result:
            yield result
    finally:
        context.open_fresh_caches -= 1


@SUBPROCESSES.wraps("submit")
def _submit(original: Function, self: Any, job_fn: Function, *args: Any, **kwargs: Any) -> Any:
    side_by_side = min(len(_pending) + 1, internals.inductor_config.compile_threads or 1)
    copy = dataclasses.replace(
        context,
        budget=dataclasses.replace(context.budget or Budget()),
        private=not switches.anything(),
        may_still_hit=False,
        paddings={},
        share_of_wall_time=1 / side_by_side,
    )
    outer: Future[Any] = Future()
    outer.set_running_or_notify_cancel()
    job = functools.partial(job_fn, *args, **kwargs)
    inner = original(self, functools.partial(_run_in_subprocess, job, copy, RUN.get()))
    _pending.add(inner)
    inner.add_done_callback(functools.partial(_pass_on, outer))
    return outer


def _run_in_subprocess(job: Callable[[], Any], of_parent: CompileContext, run: str) -> Any:
    RUN.export(run)
    enable()  # The pool may be older than the parent's call to it.
    earlier, budget = context.budget, of_parent.budget
    if earlier and budget and earlier.id == budget.id:
        budget.seconds_left = min(budget.seconds_left, earlier.seconds_left)
    vars(context).update(vars(of_parent))
    session.accounts.is_helper = True
    return job(), tally.hand_over(), session.accounts.hand_over()


def _pass_on(outer: Future[Any], inner: Future[tuple[Any, Tally, bytes]]) -> None:
    _pending.discard(inner)
    if error := CancelledError() if inner.cancelled() else inner.exception():
        outer.set_exception(error)
    else:
        result, counts, unreported = inner.result()
        tally.take_over(counts)
        session.accounts.take_over(unreported)
        outer.set_result(result)


def is_subprocess() -> bool:
    pool = sys.modules.get(internals.worker_utils.module_name)
    return not getattr(pool, "in_toplevel_process", lambda: True)()


quiet_when.append(is_subprocess)
