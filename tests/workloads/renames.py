"""Renames each private name that kerncache lists, in a forked process of its own.

The name is replaced as a release would replace it: before kerncache attaches if attaching reads it,
and otherwise before its hook's first use. The report has, for each, what went wrong: a check that
said ok, or a kind that still stored or served.
"""

import argparse
import contextlib
import dataclasses
import functools
import gc
import importlib
import inspect
import json
import multiprocessing
import os
import sys
import types

import torch._inductor.compile_fx  # noqa: F401
from kerncache import __main__ as check
from kerncache import _report
from kerncache._hooks import registry
from kerncache._hooks.wrapping import Hook
from kerncache._session import Artifact, Item, Kind, session
from kerncache._tools.torch.internals import OPERATORS, PATCHES
from kerncache._tools.triton import internals  # noqa: F401


def renamed(value, old):
    if isinstance(value, types.CodeType):
        fields = ("co_names", "co_varnames", "co_cellvars", "co_consts")
        return value.replace(**{field: renamed(getattr(value, field), old) for field in fields})
    if isinstance(value, tuple | frozenset):
        return type(value)(renamed(each, old) for each in value)
    return f"{old}_renamed" if isinstance(value, str) and value == old else value


def rename_in_function(function, old):
    function = inspect.unwrap(getattr(function, "__func__", function))
    if isinstance(function, types.FunctionType):
        function.__code__ = renamed(function.__code__, old)


def remove(owner, name):
    """Some classes written in C++ refuse `delattr`, so this goes to their namespaces."""
    holders = owner.__mro__ if isinstance(owner, type) else [owner, *type(owner).__mro__]
    for holder in holders:
        namespace = vars(holder) if hasattr(holder, "__dict__") else {}
        if name in namespace and isinstance(holder, type):
            del gc.get_referents(namespace)[0][name]
            sys._clear_type_cache()
        elif name in namespace:
            del namespace[name]
        for table in ("_config", "_member_map_", "__dataclass_fields__"):
            if isinstance(namespace.get(table), dict):
                namespace[table].pop(name, None)


def rename(name, word):
    module = sys.modules[name.module]
    owner, last = name.check()
    if not word:
        remove(owner, last)
        remove(module, name.path)  # A nested setting has one entry for its whole path.
    elif isinstance(found := getattr(owner, last), type):
        remove(found, word)
        for base in found.__mro__:
            for member in vars(base).values():
                rename_in_function(member, word)
    else:
        rename_in_function(found, word)


@functools.cache
def cases():
    hooks = [hook for hook in Hook.all if not hook.lacks()]
    names = [(hook, name) for hook in hooks for name in (*hook.wrapped, *hook.used)]
    every = [(h, name, word) for h, name in names if name.applies() for word in ("", *name.words)]
    # Python decides what its special methods are called.
    return [(h, name, word) for h, name, word in every if word or not name.path.endswith("__")]


def needs(need, hook):
    return need is hook or any(needs(each, hook) for each in getattr(need, "needs", ()))


def kinds():
    modules = [module for name, module in sys.modules.items() if name.startswith("kerncache.")]
    found = {each for module in modules for each in vars(module).values() if type(each) is Kind}
    # Only its needs may turn a kind off here, and not the job's switches.
    return [dataclasses.replace(kind, switch=lambda: True) for kind in found]


def value_of(kind, new, name="stored"):
    """Returns the daemon's value or, having offered it to the daemon, the new one."""
    return session.make_once(
        kind,
        lambda: Item(f"{name} {kind.max_variants}", {}),
        make=lambda: new,
        dump=lambda value: Artifact({"": value}),
        load=lambda files: files[""][:3],
    )


@functools.cache
def attach():
    _report.log.disabled = True
    registry.install()
    for module in ("gemm._dispatch.dispatcher", "_tools.snapshot"):
        with contextlib.suppress(AttributeError):
            importlib.import_module(f"kerncache.{module}")


def fill(_):
    """With nothing renamed, every kind stores and serves."""
    attach()
    assert [each.name for each in Hook.all if check.verdict(each).startswith("OFF")] == []
    working = [kind for kind in kinds() if kind.enabled()]
    for kind in working:
        assert value_of(kind, b"old") == value_of(kind, b"new") == b"old"
    return sorted({kind.name for kind in working})


def try_case(number):
    hook, name, word = cases()[number]
    rename(name, word)
    hook._checked = False
    attach()
    faults = [] if check.verdict(hook).startswith("OFF") else ["the check says ok"]
    for kind in (each for each in kinds() if needs(each, hook)):
        value_of(kind, b"new", name="unwanted")
        if value_of(kind, b"new") != b"new":
            faults.append(f"{kind.name} serves")
    return f"{name.module}.{name.path} {word}", faults


def each_in_a_process(function, arguments):
    gc.freeze()
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        return pool.map(function, arguments, chunksize=1)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ["KERNCACHE_SKIP_TRACING"] = "1"
    for _, name, _ in cases():
        importlib.import_module(name.module)
    (working,) = each_in_a_process(fill, [None])
    # Attaching takes longer than a case, so each stage of it is done as early as it can be.
    stages = [[], [], []]
    for number, (hook, name, _) in enumerate(cases()):
        stages[0 if hook in (OPERATORS, PATCHES) else 1 if name in hook.wrapped else 2].append(
            number
        )
    faults = each_in_a_process(try_case, stages[0])
    importlib.import_module("kerncache._tools.torch.state.patches")
    faults += each_in_a_process(try_case, stages[1])
    attach()
    assert all(hook.fits() or hook.lacks() for hook in Hook.all)
    faults += each_in_a_process(try_case, stages[2])
    report = {"kinds": working, "tried": len(faults), "faults": {n: f for n, f in faults if f}}
    print(json.dumps(report))


if __name__ == "__main__":
    main()
