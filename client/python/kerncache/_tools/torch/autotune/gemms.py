"""Shares what Inductor measures while it compiles: GEMM choices, fusions and padding."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import torch

from kerncache._hashing import config_hash
from kerncache._hooks.names import release
from kerncache._hooks.wrapping import Function
from kerncache._session import Artifact, Files, Item, Lookup, context, refresh, session
from kerncache._tools.timings import shared_timings, timing_kind
from kerncache._tools.torch import internals, switches
from kerncache._tools.torch.internals import fp32_precision
from kerncache._tools.torch.keys import tuning_environment, without_device_index

GEMM = timing_kind(internals.GEMM_TIMINGS, switches.inductor_timings)
FUSION = timing_kind(internals.FUSION_TIMINGS, switches.inductor_timings)
PADDING = timing_kind(internals.PADDING, switches.inductor_timings)


@internals.GEMM_TIMINGS.wraps("get_local_cache")
def _read_local_timings(original: Function, self: Any) -> Any:
    outdated = refresh.since() and refresh.is_outdated(self.get_local_cache_path())
    return {} if outdated else original(self)


@internals.GEMM_TIMINGS.wraps("lookup")
def _lookup(
    original: Function,
    self: Any,
    choices: list[Any],
    op: str,
    inputs: str,
    benchmark: Function | None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    hint_override = args[0] if args else kwargs.get("hint_override")  # From torch 2.9 on.
    if not (choices and GEMM.enabled() and _may_benchmark()):
        return original(self, choices, op, inputs, benchmark, *args, **kwargs)
    names = {choice: _choice_name(choice) for choice in choices}

    def describe() -> Item:
        details = {"op": op, "inputs": inputs, "hint": str(hint_override), **_matmul_settings()}
        return Item(f"gemm/{op}/{config_hash(details)[:32]}", tuning_environment(), details)

    def measure(missing: set[str]) -> dict[str, float]:
        subset = [choice for choice in choices if names[choice] in missing]
        timings = original(self, subset, op, inputs, benchmark, *args, **kwargs)
        return {names[choice]: timings[choice] for choice in subset}

    table = shared_timings(GEMM, describe, names.values(), measure if benchmark else None)
    if table is None:
        return original(self, choices, op, inputs, None, *args, **kwargs)
    timings = {choice: table[name] for choice, name in names.items()}
    if benchmark:  # Leaves them in the local directory, as measuring would have.
        original(self, choices, op, inputs, lambda choices: timings, *args, **kwargs)
    return timings


def _may_benchmark() -> bool:
    """Without one of these settings, torch 2.8 times nothing and takes the first choice."""
    config = internals.inductor_config
    return release(torch.__version__) > (2, 8) or config.max_autotune or config.max_autotune_gemm


def _choice_name(choice: Any) -> str:
    """Like Inductor's own name for a choice, but the same on every device."""
    if path := getattr(getattr(choice, "bmreq", None), "module_path", None):
        return config_hash([without_device_index(Path(path).read_text()), choice.description])[:32]
    return config_hash(choice.hash_key())[:32]


def _matmul_settings() -> dict[str, str]:
    backends: Any = torch.backends
    cuda = backends.cuda.matmul
    return {
        "fp32_precision": " ".join(fp32_precision(each, "matmul") for each in ("cuda", "mkldnn")),
        "reduced_fp16": str(cuda.allow_fp16_reduced_precision_reduction),
        "reduced_bf16": str(cuda.allow_bf16_reduced_precision_reduction),
    }


@internals.FUSION_TIMINGS.wraps("benchmark_codegened_module")
def _time_fused(original: Function, self: Any, mod: Any, *args: Any, **kwargs: Any) -> Any:
    # Such a caller needs the winner that autotuning leaves in the module, and not only its time.
    if kwargs.get("skip_perf_cache") or any(args[2:3]):
        return original(self, mod, *args, **kwargs)
    path = Path(mod.__file__)

    def describe() -> Item:
        digest = config_hash(without_device_index(path.read_text()))
        return Item(f"fusion/{digest[:32]}", tuning_environment())

    def measure(missing: set[str]) -> dict[str, float]:
        refresh.discard_if_outdated(path.with_suffix(".kernel_perf"))
        return {"fused": original(self, mod, *args, **kwargs)[0]}

    table = shared_timings(FUSION, describe, ["fused"], measure)
    return table and (table["fused"], mod.__file__)


@dataclasses.dataclass
class _Decision:
    """A call that decides whether to pad one GEMM."""

    stack: contextlib.ExitStack
    lookups: dict[str, Lookup] = dataclasses.field(default_factory=dict)


@internals.PADDING.wraps("_should_pad", "_should_pad_bench")
def _decide_on_padding(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with contextlib.ExitStack() as stack, context.open(_Decision, _Decision(stack)):
        return original(*args, **kwargs)


@internals.PADDING.wraps("get_cached_should_pad")
def _get_padding(original: Function, key: str) -> Any:
    def describe() -> Item:
        return Item(f"padding/{config_hash(key)[:32]}", tuning_environment(), {"operands": key})

    def load(files: Files) -> bool:
        return {b"true": True, b"false": False}[files[""]]

    # A job that has asked for a learned heuristic, or to collect data for one, decides by itself.
    deciding = context.get(_Decision)
    if not deciding or internals.inductor_config.run_autoheuristic("pad_mm"):
        return original(key)
    if key in context.paddings:
        return context.paddings[key]
    lookup = deciding.stack.enter_context(session.lookup(PADDING, describe))
    decision = lookup.first(load)
    if lookup.hit:
        context.paddings[key] = bool(decision)
        return decision
    deciding.lookups[key] = lookup
    if (decision := original(key)) is not None:
        _share_padding(key, decision)
    return decision


@internals.PADDING.wraps("set_cached_should_pad")
def _set_padding(original: Function, key: str, value: bool) -> Any:
    _share_padding(key, value)
    return original(key, value)


def _share_padding(key: str, decision: bool) -> None:
    context.paddings[key] = decision
    if (deciding := context.get(_Decision)) and (lookup := deciding.lookups.pop(key, None)):
        lookup.publish(Artifact({"": json.dumps(bool(decision)).encode()}))
