"""Takes torch's digest of its own files, which is in every graph's key, from the daemon."""

import contextlib
import functools
import inspect

from kerncache._report import warn_on_error
from kerncache._session import digests
from kerncache._tools.torch import internals
from kerncache._tools.triton import source_key as of_triton


@functools.cache
def recall() -> None:
    """Does the same for Triton's."""
    with warn_on_error("recalling the digest of torch"):
        if internals.SOURCE_KEY.fits():
            memoized = internals.codecache.torch_key
            if compute := inspect.getclosurevars(memoized).nonlocals.get("func"):
                files = functools.partial(digests.files_of_package, internals.torch.__path__[0])
                digest = digests.recall(f"torch-{internals.torch.__version__}", files, compute)
                with contextlib.suppress(AssertionError, RuntimeError):  # It has a value already.
                    memoized.set(digest)
    of_triton.recall()
