"""The settings that tracing or code generation reads, and that torch's own keys leave out."""

import functools
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kerncache._dependencies.fingerprint import ATOMS, NeverRun
from kerncache._dependencies.origin import users_code_in
from kerncache._tools.torch import internals
from kerncache._tools.torch.keys import cpp_environment
from kerncache._tools.torch.state.operators import users_code

_PRECISIONS = [
    ("cuda", "matmul"), ("cudnn", "conv"), ("cudnn", "rnn"),
    ("mkldnn", "matmul"), ("mkldnn", "conv"), ("mkldnn", "rnn"),
]  # fmt: skip
# Settings with these endings differ from job to job, and say only where output goes.
_PLACES = ("_dir", "_dir_root", "_file_name", "job_id")
_decompositions: tuple[list[object], str] = [], ""


def autocast() -> object:
    """Even while it is off, its dtype is the default of a region inside the graph."""
    return [(torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in ("cpu", "cuda")]


def attention() -> object:
    """Only tracing reads these. Jobs set them around a forward pass, but not its backward."""
    variables = {
        f"{name}.{variable}": value
        for name in ("mha", "opt_einsum")
        for variable, value in _variables(name).items()
    }
    return [_ask(True), str(internals.C._get_sdp_priority_order()), variables]


def backends() -> object:
    """All else under `torch.backends`."""
    return [
        _ask(False),
        torch.get_default_dtype(),
        [internals.fp32_precision(*group) for group in _PRECISIONS],
        internals.C._get_sm_carveout_experimental(),
    ]


def sizes_and_collectives() -> object:
    """Two modules of settings that are in no key of torch's. The second came with torch 2.9."""
    configs = internals.shapes_config, internals.comms_config
    return [values_of(config()) for config in configs if config.optional("_config")]


def cpp_code() -> object:
    return [
        internals.inductor_utils.parallel_num_threads(),
        str(internals.cpu_vec_isa.pick_vec_isa()),
        cpp_environment(),
    ]


def decompositions(table: dict[Any, Any]) -> str:
    """Which function takes each operator apart. A table has a thousand, and seldom changes."""
    global _decompositions
    if (entries := [*table, *table.values()]) != _decompositions[0]:
        own = (f"{op} {getattr(function, '__qualname__', '')}" for op, function in table.items())
        names = sorted(each for each in own if each.startswith(("aten.", "prims.")))
        _decompositions = entries, " ".join(names)
    return _decompositions[1]


def extensions() -> list[object]:
    """The user's code that Inductor has been given to run on every graph."""
    configs = internals.inductor_config(), internals.autograd_config()
    configured = (each for config in configs for each in values_of(config) if _is_code(each[1]))
    choices = internals.virtualized.V.choices
    lists = (found for each in _pattern_passes() for found in each.patterns.values())
    entries = (entry for found in lists for entry in found)
    functions = (x for entry in entries for x in vars(entry).values() if hasattr(x, "__code__"))
    return [
        list(configured),
        [code for function in functions for code in users_code(function)],
        choices if users_code_in(choices) else None,
    ]


def sharding_rules() -> list[object]:
    """Those that the job has given DTensor for its operators."""
    if internals.dtensor.module_name not in sys.modules:
        return []
    dispatcher = internals.dtensor.DTensor._op_dispatcher
    held = [*vars(dispatcher).values(), *vars(dispatcher.sharding_propagator).values()]
    entries = (entry for table in held if type(table) is dict for entry in table.items())
    rules = ((op, getattr(rule, "func", rule), rule) for op, rule in entries)
    return [(str(op), NeverRun(rule)) for op, function, rule in rules if users_code(function)]


def values_of(config: Any) -> list[tuple[str, object]]:
    """For one of torch's modules of settings."""
    return [
        (name, getattr(config, name))
        for name, entry in config._config.items()
        if not (name.endswith(_PLACES) or getattr(entry, "deprecated", False))
    ]


def _is_code(value: Any) -> bool:
    """A pass, a function or a policy; or a collection that has one."""
    if type(value) in ATOMS:
        return False
    if type(value) in (list, tuple, dict):
        return any(map(_is_code, value.values() if type(value) is dict else value))
    return callable(value) or bool(users_code_in(value))


def _pattern_passes() -> Iterator[Any]:
    """Inductor's own, to which a job can add patterns."""
    package, matcher = internals.fx_passes(), internals.pattern_matcher.PatternMatcherPass
    modules = [each for _, each in sorted(vars(package).items()) if type(each) is ModuleType]
    values = (each for module in modules for each in vars(module).values())
    held = (x for each in values for x in (each if type(each) is list else [each]))
    yield from dict.fromkeys(each for each in held if type(each) is matcher)


def _variables(backend: str) -> dict[str, object]:
    """Some backends keep their settings in Python, in a module that may stand behind another."""
    module = sys.modules.get(f"torch.backends.{backend}")
    found = getattr(getattr(module, "m", None), "__dict__", {}) | getattr(module, "__dict__", {})
    return {k: v for k, v in found.items() if type(v) in ATOMS and not k.startswith("__")}


def _ask(of_attention: bool) -> dict[str, str]:
    answers = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in _getters():
            if ("sdp" in name) == of_attention:
                try:
                    answers[name] = str(getattr(internals.C(), name)())
                except (AttributeError, TypeError, RuntimeError):
                    continue  # This build lacks it, it takes arguments, or `_PRECISIONS` disagree.
    return answers


@functools.cache
def _getters() -> list[str]:
    """The native functions behind the settings, as the installed release has them."""
    sources = (path.read_text() for path in Path(torch.backends.__path__[0]).rglob("*.py"))
    return sorted({name for text in sources for name in re.findall(r"\b_C\.(_get_\w+)", text)})
