"""Starts Inductor's compile subprocesses only when something must be compiled, and ends them soon.

Inductor starts them for every graph on a GPU, and for every kernel that it loads. They import
torch, and the job waits for that when it exits.
"""

import gc
from collections.abc import Callable
from typing import Any

from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools.torch.internals import POOL, POOL_SERVER, inductor_config
from kerncache._tools.triton import driver

_postponed: list[Callable[[], object]] = []


def expect_work() -> None:
    """The graph has missed. If Inductor has asked for the pool, it starts now."""
    context.may_still_hit = False
    if _postponed:
        _postponed.pop()()
        driver.start_loading()


def _may_wait() -> bool:
    """A pool that forks this process should do so early, while it has few threads."""
    return context.may_still_hit and inductor_config.worker_start_method == "subprocess"


@POOL.wraps("wakeup")
def _wake(original: Function, cls: Any) -> None:
    if _may_wait():
        _postponed[:] = [cls.wakeup]
    else:
        original(cls)


@POOL.wraps("use_process_pool")
def _use_pool(original: Function, cls: Any) -> Any:
    return False if _may_wait() and not cls._ready_future else original(cls)


@POOL.wraps("fx_codegen_and_compile")
def _generate_code(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    expect_work()
    driver.finish_loading()
    return original(*args, **kwargs)


@POOL.wraps("compile_fx")
def _compile_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    finally:
        driver.finish_loading()


@POOL_SERVER.wraps("main")
def _serve(original: Function, self: Any) -> Any:
    """Runs in the process that forks the workers, which holds nothing but the compiler.

    Collecting that takes most of the time of its exit, and makes each worker copy its pages.
    """
    gc.freeze()
    return original(self)
