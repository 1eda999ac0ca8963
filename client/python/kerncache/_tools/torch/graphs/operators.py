"""What a compiler learns of an operator outside torch: its schemas, and the code that it traces.

This module is loaded during `import torch`, so it stays light.
"""

import functools
import hashlib
import mmap
import os
import re
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from kerncache._dependencies.bytecode import is_users
from kerncache._hooks.wrapping import Function
from kerncache._tools.torch import internals

# torch's build names these. One that is missing here only costs the time to check it.
_OWN_NAMESPACES = {
    "aten", "prim", "prims", "_c10d_functional", "_c10d_functional_autograd", "_dtensor", "c10d",
    "c10d_functional", "debugprims", "fsdp", "inductor", "inductor_prims", "mkl", "mkldnn",
    "onednn", "profiler", "quantized", "quantized_decomposed", "rngprims", "streams", "symm_mem",
}  # fmt: skip
# A kernel for one of these computes on real tensors, and a graph only calls it by name.
_DEVICE_KEY = re.compile(r"(Sparse(Csr)?|Quantized|Mkldnn)?(CPU|CUDA|HIP|XPU|MPS|PrivateUse1)")
_NATIVE_KERNEL = re.compile(r"^(\w+)(?:\[alias\])?: registered at (\S+\.(?:cc|cpp|cu|cxx)):", re.M)
_NATIVE_TRACED_KEYS = ("Auto", "CompositeImplicit", "Func", "Meta")

# The dispatcher does not give back a kernel that Python registered.
_kernels: "weakref.WeakKeyDictionary[Any, dict[tuple[str, str], Function]]"
_kernels = weakref.WeakKeyDictionary()
_scanned_tables: dict[int, tuple[list[Function], list[tuple[str, Function]]]] = {}


@internals.OPERATORS.wraps("impl")
def _register(
    original: Function, self: Any, op_name: Any, fn: Function, dispatch_key: str = "", **kwargs: Any
) -> Any:
    result = original(self, op_name, fn, dispatch_key, **kwargs)
    try:
        if self.ns not in _OWN_NAMESPACES or is_users_callable(fn):
            name = op_name if isinstance(op_name, str) else op_name.name()
            if not _DEVICE_KEY.fullmatch(key := dispatch_key or self.dispatch_key):
                _kernels.setdefault(self, {})[f"{self.ns}::{name.rpartition('::')[2]}", key] = fn
    except Exception as error:  # No later graph could be checked against this kernel.
        internals.OPERATORS.switch_off(f"a kernel could not be recorded: {error!r}")
    return result


def is_users_callable(value: Any) -> bool:
    """torch's decorators keep the module of the function that they wrap."""
    while isinstance(value, functools.partial):
        value = value.func
    return callable(value) and is_users(getattr(value, "__module__", None))


def qualified_name(target: Any) -> str | None:
    """Returns "namespace::name" if `target` is an operator."""
    name = getattr(getattr(target, "overloadpacket", target), "_qualified_op_name", None)
    return name if isinstance(name, str) else None


def foreign_name(target: Any) -> str | None:
    """The same, unless the operator is one of torch's."""
    name = qualified_name(target)
    return name if name and name.partition("::")[0] not in _OWN_NAMESPACES else None


def overrides() -> list[object]:
    """The user's code that stands in for a part of one of torch's own operators."""
    kernels = [each for each in _live_kernels() if each[0].partition("::")[0] in _OWN_NAMESPACES]
    return [kernels, [entry for table in _tables() for entry in _users_entries(table)]]


def _users_entries(table: dict[Any, Function]) -> list[tuple[str, Function]]:
    """A table has thousands of entries and seldom changes, and every graph asks."""
    functions = list(table.values())
    known, entries = _scanned_tables.get(id(table), (None, []))
    if functions != known:
        entries = [
            (str(op), function)
            for op, function in list(table.items())
            if is_users_callable(function) and not foreign_name(op)
        ]
        _scanned_tables[id(table)] = functions, entries
    return entries


def interface_of(name: str) -> list[object]:
    """What Inductor reads of an operator."""
    return [_interface(op) for op in _overloads(name)]


def formulas_of(name: str) -> list[object]:
    """What AOTAutograd traces besides: its backward, its decompositions, and the like."""
    return [_formulas(op) for op in _overloads(name)]


def _overloads(name: str) -> list[Any]:
    namespace, _, short_name = name.partition("::")
    packet = getattr(getattr(internals.torch.ops, namespace), short_name, None)
    return [getattr(packet, each) for each in sorted(packet.overloads())] if packet else []


def _interface(op: Any) -> list[object]:
    entry = internals.simple_registry.singleton.find(op.name())
    if definition := internals.custom_ops.OPDEFS.get(op.name()):
        fake = definition._abstract_fn
    elif entry.fake_impl.kernel:
        fake = entry.fake_impl.kernel.func
    else:
        kernels = _kernels_of(op)
        fake = kernels.get("Meta") or kernels.get("CompositeExplicitAutograd")
    return [
        str(op._schema),
        sorted(map(str, op.tags)),
        str(getattr(getattr(entry, "effect", None), "effect", None)),
        fake,
        [table[op] for table in _tables() if is_users_callable(table.get(op))],
        _native_code(internals.C._dispatch_dump(op.name())),
    ]


def _formulas(op: Any) -> list[object]:
    kernels = {k: f for k, f in _kernels_of(op).items() if k != "Meta" and "Explicit" not in k}
    rules = internals.simple_registry.singleton.find(op.name()).torch_dispatch_rules._data
    parts: list[object] = [[each for each in op.py_kernels.values() if is_users_callable(each)]]
    if definition := internals.custom_ops.OPDEFS.get(op.name()):
        # Its kernels and rules are torch's, and only look these up.
        kernels = {key: each for key, each in kernels.items() if is_users_callable(each)}
        rules = definition._torch_dispatch_fns
        fields = ("_setup_context_fn", "_backward_fn", "_vmap_fn")
        casts = ("_autocast_dtype", "_autocast_cuda_dtype", "_autocast_cpu_dtype")
        parts += [getattr(definition, field, None) for field in (*fields, *casts)]
    return [*parts, rules, sorted(kernels.items())]


def _kernels_of(op: Any) -> dict[str, Function]:
    return {key: function for name, key, function in _live_kernels() if name == op.name()}


def _live_kernels() -> Iterator[tuple[str, str, Function]]:
    for library, kernels in list(_kernels.items()):
        if library.m is not None:
            yield from ((name, key, function) for (name, key), function in kernels.items())


def _tables() -> list[dict[Any, Function]]:
    """The decompositions and lowerings, by operator."""
    return [
        *internals.decomp.global_decomposition_table.values(),
        internals.decomposition.decompositions,
        internals.lowering.lowerings,
    ]


def _native_code(dump: str) -> list[str]:
    """Digests of the libraries whose C++ is traced. Each holds the name of its source file."""
    kernels = _NATIVE_KERNEL.findall(dump)
    sources = {source for key, source in kernels if key.startswith(_NATIVE_TRACED_KEYS)}
    return sorted({digest for source in sources for digest in _libraries_built_from(source)})


@functools.cache
def _libraries_built_from(source: str) -> list[str]:
    modules = [module for name, module in list(sys.modules.items()) if is_users(name)]
    files = [object.__getattribute__(each, "__dict__").get("__file__") for each in modules if each]
    digests = []
    for path in {*internals.torch.ops.loaded_libraries, *files}:
        if isinstance(path, str) and path.endswith(".so") and os.path.isfile(path):
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                if data.find(os.fsencode(source)) >= 0:
                    digests.append(hashlib.sha256(data).hexdigest())
    return digests
