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

from kerncache._dependencies.origin import is_users, users_code_in
from kerncache._dependencies.patches import Patch
from kerncache._hooks.wrapping import Function
from kerncache._tools.torch import internals

# torch's build names these. One that is missing here only costs the time to check it.
_OWN_NAMESPACES = {
    "aten", "prim", "prims", "_c10d_functional", "_c10d_functional_autograd", "_dtensor", "c10d",
    "c10d_functional", "debugprims", "fsdp", "inductor", "inductor_prims", "mkl", "mkldnn",
    "onednn", "profiler", "quantized", "quantized_decomposed", "rngprims", "streams", "symm_mem",
}  # fmt: skip
# A kernel for one of these computes on real tensors, and a graph only calls it by name. That of one
# of torch's own operators counts all the same, since Inductor may fold constants with it.
_DEVICE_KEY = re.compile(r"(Sparse(Csr)?|Quantized|Mkldnn)?(CPU|CUDA|HIP|XPU|MPS|PrivateUse1)")
_NATIVE_KERNEL = re.compile(r"^(\w+)(?:\[alias\])?: registered at (\S+\.(?:cc|cpp|cu|cxx)):", re.M)
_NATIVE_TRACED_KEYS = ("Auto", "CompositeImplicit", "Func", "Meta")

# The dispatcher does not give back a kernel that Python registered.
_kernels: "weakref.WeakKeyDictionary[Any, dict[tuple[str, str], Function]]"
_kernels = weakref.WeakKeyDictionary()
# Torch's operators that have been given a Python implementation of the user's.
_implemented: dict[Any, None] = {}
_users_code_of_function = functools.lru_cache(maxsize=8192)(users_code_in)


@internals.OPERATORS.wraps("impl")
def _register(
    original: Function, self: Any, op_name: Any, fn: Function, dispatch_key: str = "", **kwargs: Any
) -> Any:
    result = original(self, op_name, fn, dispatch_key, **kwargs)
    try:
        if self.ns not in _OWN_NAMESPACES or is_users_callable(fn):
            name = op_name if isinstance(op_name, str) else op_name.name()
            key = dispatch_key or self.dispatch_key
            if self.ns in _OWN_NAMESPACES or not _DEVICE_KEY.fullmatch(key):
                _kernels.setdefault(self, {})[f"{self.ns}::{name.rpartition('::')[2]}", key] = fn
    except Exception as error:  # No later graph could be checked against this kernel.
        internals.OPERATORS.switch_off(f"a kernel could not be recorded: {error!r}")
    return result


@internals.OPERATORS.wraps("py_impl")
def _implement(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    def register(function: Function) -> Any:
        if is_users_callable(function) and not foreign_name(self):
            _implemented[self] = None
        return decorator(function)

    decorator = original(self, *args, **kwargs)
    return register


def is_users_callable(value: Any) -> bool:
    return callable(value) and bool(users_code_in(value))


def users_code(value: object) -> list[object]:
    """For the many functions in torch's tables, about which every graph asks."""
    return _users_code_of_function(value) if hasattr(value, "__code__") else users_code_in(value)


def qualified_name(target: Any) -> str | None:
    """Returns "namespace::name" if `target` is an operator."""
    name = getattr(getattr(target, "overloadpacket", target), "_qualified_op_name", None)
    return name if isinstance(name, str) else None


def foreign_name(target: Any) -> str | None:
    """The same, unless the operator is one of torch's."""
    name = qualified_name(target)
    return name if name and name.partition("::")[0] not in _OWN_NAMESPACES else None


def overrides() -> Iterator[Patch]:
    """The user's code that stands in for a part of one of torch's own operators."""
    for name, key, function in _live_kernels():
        if name.partition("::")[0] in _OWN_NAMESPACES:
            yield Patch(f"{name} for {key}", function, name)
    for op in list(_implemented):
        for key, function in _implementations(op):
            yield Patch(f"{op} for {key}", function, op)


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
        _native_code(internals.C._dispatch_dump(op.name())),
    ]


def _formulas(op: Any) -> list[object]:
    kernels = {k: f for k, f in _kernels_of(op).items() if k != "Meta" and "Explicit" not in k}
    rules = internals.simple_registry.singleton.find(op.name()).torch_dispatch_rules._data
    parts: list[object] = [_implementations(op)]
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


def _implementations(op: Any) -> list[tuple[str, Function]]:
    """The user's, from `py_impl`."""
    found = [*op.py_kernels.items(), *op.python_key_table.items(), *op.functorch_table.items()]
    return [(str(key), function) for key, function in found if is_users_callable(function)]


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
