"""Shares Inductor's compiled C++, and its probes of the CPU's instruction set."""

import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kerncache import _environment
from kerncache._hashing import config_hash
from kerncache._plugins.hook import Function, Hook
from kerncache._session import Files, Item, session

objects = Hook("C++ objects")
probes = Hook("instruction-set probes")
HOOKS = (objects, probes)

_CODECACHE = "torch._inductor.codecache"

# Inductor precompiles a 100 MB header before it knows whether it has anything to compile. It gets
# a placeholder for the header's path instead, and the first real compile makes the header.
_may_defer_header = contextvars.ContextVar("may_defer_header", default=False)
_deferred_headers: dict[str, Callable[[], str]] = {}
_header_lock = threading.Lock()


@objects.wraps(_CODECACHE, "CppCodeCache.load_async")
def _load(original: Function, cls: Any, *args: Any, **kwargs: Any) -> Any:
    token = _may_defer_header.set(True)
    try:
        return original(cls, *args, **kwargs)
    finally:
        _may_defer_header.reset(token)


@objects.wraps(_CODECACHE, "_precompile_header")
def _defer_header(original: Function, header: str, hashable_cmd_line: str, **options: Any) -> Any:
    precompile = functools.partial(original, header, hashable_cmd_line, **options)
    if not _may_defer_header.get():
        return precompile()
    placeholder = f"/deferred/{config_hash([header, hashable_cmd_line])}.h"
    _deferred_headers[placeholder] = functools.partial(contextvars.copy_context().run, precompile)
    return placeholder


@objects.wraps(_CODECACHE, "_worker_compile_cpp")
def _compile(original: Function, lock_path: str, cpp_builders: Sequence[Any]) -> None:
    from torch._inductor.codecache import LOCK_TIMEOUT, write_atomic
    from torch.utils._filelock import FileLock

    def build() -> None:
        for builder in cpp_builders:
            _fill_in_headers(builder)
        original(lock_path, cpp_builders)

    def load(files: Files) -> None:
        with FileLock(lock_path, timeout=LOCK_TIMEOUT):
            write_atomic(str(target), files[""], make_dirs=True)

    target = Path(cpp_builders[-1].get_target_file_path())
    if target.suffix != ".so":
        return build()
    with FileLock(lock_path, timeout=LOCK_TIMEOUT):
        if target.exists():
            return None
    # The file's name is a hash of the source and the command line.
    return session.make_once(
        lambda: Item("cpp", f"object/{target.name}", _cpp_environment()),
        build,
        dump=lambda _: {"": target.read_bytes()},
        load=load,
    )


def _fill_in_headers(builder: Any) -> None:
    for placeholder, precompile in list(_deferred_headers.items()):
        for name, value in list(vars(builder).items()):
            if isinstance(value, str) and placeholder in value:
                with _header_lock:
                    setattr(builder, name, value.replace(placeholder, precompile()))


@probes.wraps("torch._inductor.cpu_vec_isa", "VecISA.check_build")
def _probe(original: Function, self: Any, code: str) -> Any:
    def describe() -> Item:
        digest = config_hash([code, self.build_arch_flags(), self.build_macro()])
        return Item("cpp", f"probe/{digest[:32]}", _cpp_environment())

    # A failure may be this worker's alone, such as a full disk, and must not slow down the others.
    return session.make_once(
        describe,
        make=lambda: original(self, code),
        dump=lambda works: {"": b""} if works else None,
        load=lambda files: True,
    )


def _cpp_environment() -> dict[str, str]:
    return {
        **_environment.torch_build(),
        **_environment.instruction_set(),
        **_environment.compiler("CXX", "g++"),
    }
