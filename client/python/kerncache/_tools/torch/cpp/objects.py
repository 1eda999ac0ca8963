"""Shares Inductor's compiled C++, and its probes of the CPU's instruction set."""

import contextvars
import copy
import functools
import secrets
import shlex
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kerncache import _environment
from kerncache._dependencies.native import Build
from kerncache._hashing import config_hash
from kerncache._hooks.wrapping import Function
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Item, Kind, Leasing, context, refresh, session
from kerncache._tools import machine_code
from kerncache._tools.shared_objects import build_once, is_due_for_check
from kerncache._tools.torch import internals, switches
from kerncache._tools.torch.keys import names_local_directory

_RULES: dict[str, Any] = {"leasing": Leasing.THREAD, "fetched_again": True}
OBJECT = Kind(
    "cpp",
    [internals.CPP_OBJECTS],
    switches.anything,
    max_variants=4,
    comparable=machine_code.comparable,
    **_RULES,
)
PROBE = Kind("cpp", [internals.CPU_PROBES], switches.anything, **_RULES)

# Inductor precompiles a 100 MB header before it knows whether it has anything to compile. It gets
# a placeholder for the header's path instead, and the first real compile makes the header.
_deferred_headers: dict[str, Callable[[], str]] = {}
_header_lock = threading.Lock()


class _MayDeferHeader:
    """The step in which Inductor prepares a compile that `_compile` will get."""


@internals.CPP_OBJECTS.wraps("load_async")
def _load(original: Function, cls: Any, *args: Any, **kwargs: Any) -> Any:
    with context.open(_MayDeferHeader, _MayDeferHeader() if OBJECT.enabled() else None):
        return original(cls, *args, **kwargs)


@internals.CPP_OBJECTS.wraps("_precompile_header")
def _defer_header(original: Function, header: str, hashable_cmd_line: str, **options: Any) -> Any:
    precompile = functools.partial(original, header, hashable_cmd_line, **options)
    if not context.get(_MayDeferHeader):
        return precompile()
    placeholder = f"/deferred/{config_hash([header, hashable_cmd_line])}.h"
    _deferred_headers[placeholder] = functools.partial(contextvars.copy_context().run, precompile)
    return placeholder


@internals.CPP_OBJECTS.wraps("_worker_compile_cpp")
def _compile(original: Function, lock_path: str, cpp_builders: Sequence[Any]) -> None:
    def make() -> None:
        for builder in cpp_builders:
            _fill_in_headers(builder)
        if local:
            _build_again(functools.partial(original, lock_path), cpp_builders, targets)
        else:
            original(lock_path, cpp_builders)

    local = None
    targets = [Path(builder.get_target_file_path()) for builder in cpp_builders]
    if targets[-1].suffix != ".so":
        return make()
    with internals.filelock.FileLock(lock_path, timeout=internals.codecache.LOCK_TIMEOUT):
        for target in targets:
            refresh.discard_if_outdated(target)
        is_due = is_due_for_check(OBJECT, targets[-1])
        if targets[-1].exists():
            if not is_due:
                return session.note_local_file(targets[-1])
            local = targets[-1].read_bytes()
    build = None
    with warn_on_error("reading a compiler's command"):
        build = _describe_build(cpp_builders)
    if build is None:
        return make()
    lookup = build_once(OBJECT, "object", _cpp_environment, build, targets[-1], make, local)
    return lookup.note_beside(targets[-1])


def _build_again(run: Function, builders: Sequence[Any], targets: Sequence[Path]) -> None:
    """Builds under other names first, since other workers may be about to load the targets."""
    copies, prefix = list(map(copy.copy, builders)), secrets.token_hex(8)
    staged = {target: target.with_name(f".{prefix}{target.name}") for target in targets}
    for builder in copies:
        for target, path in staged.items():
            _replace_text(builder, str(target), str(path))
    run(copies)
    for target, path in staged.items():
        path.replace(target)


def _describe_build(builders: Sequence[Any]) -> Build | None:
    options, sources, precompiled = [], [], False
    for builder in builders:
        compiler, *arguments = shlex.split(builder.get_command_line())
        words = iter(arguments)
        for word in words:
            if word in ("-o", "-include"):  # The source has the precompiled header's #include too.
                precompiled |= word == "-include"
                next(words)
            elif word.endswith(".cpp"):
                sources.append(Path(word))
            elif word != "-c" and not word.endswith(".o"):
                options.append(word)
    if any(names_local_directory(source.read_text()) for source in sources):
        return None
    return Build(compiler, options, sources, precompiled)


def _fill_in_headers(builder: Any) -> None:
    for placeholder, precompile in list(_deferred_headers.items()):
        if any(isinstance(each, str) and placeholder in each for each in vars(builder).values()):
            with _header_lock:
                _replace_text(builder, placeholder, precompile())


def _replace_text(builder: Any, old: str, new: str) -> None:
    for name, value in list(vars(builder).items()):
        if isinstance(value, str):
            setattr(builder, name, value.replace(old, new))


@internals.CPU_PROBES.wraps("check_build")
def _probe(original: Function, self: Any, code: str) -> Any:
    def describe() -> Item:
        digest = config_hash([code, self.build_arch_flags(), self.build_macro()])
        return Item(f"probe/{digest[:32]}", _cpp_environment())

    # A failure may be this worker's alone, such as a full disk, and must not slow down the others.
    return session.make_once(
        PROBE,
        describe,
        make=lambda: original(self, code),
        dump=lambda works: Artifact({"": b""}) if works else None,
        load=lambda files: True,
    )


def _cpp_environment() -> dict[str, str]:
    compiler = _environment.compiler(internals.cpp_builder.get_cpp_compiler())
    return {**_environment.torch_build(), **_environment.instruction_set(), **compiler}
