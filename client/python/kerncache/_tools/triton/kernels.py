"""Shares Triton's compiled kernels, behind its own directory of them."""

import contextlib
import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

from kerncache import _environment
from kerncache._dependencies.python_code import digest_with_all_it_reads
from kerncache._hooks.wrapping import Function
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Files, Item, Kind, Leasing, context, refresh, session
from kerncache._session.lookup import Lookup
from kerncache._tools.triton import comparable, facts, source_key, switches
from kerncache._tools.triton.internals import KERNELS, knobs

KERNEL = Kind(
    "triton", [KERNELS], switches.kernels, leasing=Leasing.THREAD, comparable=comparable.of_kernel
)


@dataclasses.dataclass
class _Compile:
    source: Any
    stack: contextlib.ExitStack
    lookup: Lookup | None = None
    # Returns the paths of the kernel's files in Triton's directory, by name.
    find_files: Function = dict


@KERNELS.wraps("compile")
def _compile(
    original: Function, src: Any, target: Any = None, options: Any = None, **kw: Any
) -> Any:
    # The key has the name of such a file, but not what is in it.
    overridden = options and options.get("ir_override")
    if KERNEL.enabled():
        source_key.recall()
    with contextlib.ExitStack() as stack:
        compile = _Compile(src, stack)
        with context.open(_Compile, None if overridden else compile):
            try:
                kernel = original(src, target, options, **kw)
            except Exception as error:
                if not (compile.lookup and compile.lookup.hit):
                    raise
                compile.lookup.fail(error)
                kernel = original(src, target, options, **kw)
        lookup = compile.lookup
        if lookup and lookup.item and not lookup.hit:
            with warn_on_error("saving a triton entry"):
                lookup.publish(Artifact(_read(compile.find_files())))
        return kernel


@KERNELS.wraps("get_group")
def _get_kernel(original: Function, self: Any, filename: str) -> Any:
    compile = context.get(_Compile)
    if compile and compile.lookup:  # What the first attempt left here does not work.
        return None
    group = original(self, filename)
    if group and any(map(refresh.is_outdated, group.values())):
        group = None
    if not compile:
        return group
    lookup = session.lookup(KERNEL, lambda: _item(self.key, filename, compile.source))
    if group and KERNEL.is_checked():
        lookup.hold_back_local(_read(group))
    elif group:
        lookup.note_local_hit()
        return group

    def load(files: Files) -> dict[str, str]:
        _check(files, filename)
        group = {name: self.put(data, name) for name, data in files.items()}
        self.put_group(filename, group)
        return group

    compile.find_files = functools.partial(original, self, filename)
    compile.lookup = compile.stack.enter_context(lookup)
    return lookup.first(load)


def _read(group: dict[str, str]) -> Files:
    return {name: Path(path).read_bytes() for name, path in group.items()}


def _item(key: str, filename: str, source: Any) -> Item:
    # Triton's key covers its build and the GPU's architecture, but only the first ptxas it saw.
    environment = {
        **_environment.triton_build(),
        "ptxas": knobs.nvidia.ptxas.version,
        "binary_only": str(knobs.compilation.store_binary_only),
    }
    if patches := facts.patches():
        environment["patches"] = digest_with_all_it_reads([(x.place, x.value) for x in patches])
    if hasattr(source, "fn") and not facts.is_generated(source.fn):
        constants = sorted(source.constants.items())
        environment["values_read"] = digest_with_all_it_reads([source.fn, constants])
    return Item(f"{key}/{filename}", environment)


def _check(files: Files, metadata: str) -> None:
    """A binary is loaded only when the kernel is first launched, which is too late to compile."""
    binaries = [data for name, data in files.items() if name.endswith((".cubin", ".hsaco"))]
    if any("/" in name for name in files) or not all(b.startswith(b"\x7fELF") for b in binaries):
        raise ValueError("it is not a Triton kernel")
    json.loads(files[metadata])
