"""Shares what Inductor measures while it compiles: GEMM choices, fusions and padding."""

import json
from pathlib import Path
from typing import Any

from kerncache._hashing import config_hash
from kerncache._plugins.graph_keys import tuning_environment, without_device_index
from kerncache._plugins.hook import Function, Hook
from kerncache._plugins.timings import shared_timings
from kerncache._report import forgiving
from kerncache._session import Item, LeaseScope, session

gemms = Hook("GEMM timings")
fusions = Hook("fusion timings")
padding = Hook("padding decisions")
HOOKS = (gemms, fusions, padding)

_PAD_MM = "torch._inductor.fx_passes.pad_mm"
_deciding_on_padding = LeaseScope()


@gemms.wraps("torch._inductor.codecache", "PersistentCache.lookup")
def _lookup(
    original: Function,
    self: Any,
    choices: list[Any],
    op: str,
    inputs: str,
    benchmark: Function | None,
    hint_override: int | None = None,
) -> Any:
    names: dict[Any, str] = {}

    def describe() -> Item:
        names.update((choice, _choice_name(choice)) for choice in choices)
        details = {"op": op, "inputs": inputs, "hint": str(hint_override), **_matmul_settings()}
        name = f"gemm/{op}/{config_hash(details)[:32]}"
        return Item("autotune", name, tuning_environment(), details=details)

    def measure(missing: set[str]) -> dict[str, float]:
        subset = [choice for choice in choices if names[choice] in missing]
        timings = original(self, subset, op, inputs, benchmark, hint_override)
        return {names[choice]: timings[choice] for choice in subset}

    if choices and (item := session.describe(describe)):
        table = shared_timings(item, names.values(), measure if benchmark else None)
        if table is not None:
            return {choice: table[name] for choice, name in names.items()}
    return original(self, choices, op, inputs, benchmark, hint_override)


@gemms.wraps("torch._inductor.select_algorithm", "AlgorithmSelectorCache.do_autotuning")
def _autotune(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    # Timing a collective takes every rank, so none may find the timings, or the graph, stored.
    if kwargs.get("is_collective") and session.compile:
        session.compile.private = True
    return original(self, *args, **kwargs)


def _choice_name(choice: Any) -> str:
    """Like Inductor's own name for a choice, but the same on every device."""
    if path := getattr(getattr(choice, "bmreq", None), "module_path", None):
        return config_hash([without_device_index(Path(path).read_text()), choice.description])[:32]
    return config_hash(choice.hash_key())[:32]


def _matmul_settings() -> dict[str, str]:
    import torch

    backends: Any = torch.backends
    cuda, cpu = backends.cuda.matmul, backends.mkldnn.matmul
    return {
        "fp32_precision": f"{cuda.fp32_precision} {cpu.fp32_precision}",
        "reduced_fp16": str(cuda.allow_fp16_reduced_precision_reduction),
        "reduced_bf16": str(cuda.allow_bf16_reduced_precision_reduction),
    }


@fusions.wraps("torch._inductor.codegen.triton", "TritonScheduling.benchmark_codegened_module")
def _time_fused(original: Function, self: Any, mod: Any, *args: Any, **kwargs: Any) -> Any:
    def describe() -> Item:
        source = without_device_index(Path(mod.__file__).read_text())
        return Item("autotune", f"fusion/{config_hash(source)[:32]}", tuning_environment())

    return session.make_once(
        describe,
        make=lambda: original(self, mod, *args, **kwargs),
        dump=lambda result: {"": json.dumps(result[0]).encode()},
        load=lambda files: (float(files[""]), mod.__file__),
    )


@padding.wraps(_PAD_MM, "_should_pad", "_should_pad_bench")
def _decide_on_padding(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _deciding_on_padding.open():
        return original(*args, **kwargs)


@padding.wraps(_PAD_MM, "get_cached_should_pad")
def _get_padding(original: Function, key: str) -> Any:
    if item := session.describe(lambda: _padding_item(key)):
        for value in session.candidates(item, _deciding_on_padding.leases):
            with forgiving("loading a padding decision"):
                return bool(json.loads(value.files[""]))
    if (decision := original(key)) is not None:
        _share_padding(key, decision)
    return decision


@padding.wraps(_PAD_MM, "set_cached_should_pad")
def _set_padding(original: Function, key: str, value: bool) -> Any:
    _share_padding(key, value)
    return original(key, value)


def _share_padding(key: str, decision: bool) -> None:
    if item := session.describe(lambda: _padding_item(key)):
        session.put(item, {"": json.dumps(bool(decision)).encode()}, cost=0.0)


def _padding_item(key: str) -> Item:
    name = f"padding/{config_hash(key)[:32]}"
    return Item("autotune", name, tuning_environment(), details={"operands": key})
