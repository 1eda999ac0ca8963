"""Takes Triton's digest of its own files, which costs half a second, from the daemon."""

import functools
import inspect
import sys

from kerncache._hooks.wrapping import Function
from kerncache._report import warn_on_error
from kerncache._session import digests
from kerncache._tools.triton.internals import SOURCE_KEY, cache, compiler, triton

_recalled: list[str] = []


@functools.cache
def recall() -> None:
    """Only a process that is about to look something up calls this.

    The parent of Inductor's subprocesses asks for the digest too, and must not connect before it
    forks.
    """
    with warn_on_error("recalling the digest of Triton"):
        if triton.module_name not in sys.modules or not SOURCE_KEY.fits():
            return
        memoized = (cache.optional("triton_key") or compiler.triton_key).__wrapped__
        if hasattr(memoized, "cache_info") and not memoized.cache_info().currsize:
            files = functools.partial(digests.files_of_package, triton.__path__[0])
            compute = inspect.unwrap(memoized)
            _recalled.append(digests.recall("triton", files, lambda: compute().encode()).decode())


@SOURCE_KEY.wraps("triton_key")
def _source_key(original: Function) -> object:
    return _recalled[0] if _recalled else original()
