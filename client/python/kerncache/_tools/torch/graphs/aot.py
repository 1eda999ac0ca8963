"""Looks up, and stores, AOTAutograd's results. Each points to its FX graphs, or holds them."""

import contextlib
import copy
import dataclasses
from typing import Any

import torch

from kerncache._dependencies import watch
from kerncache._dependencies.instances import UncheckableError
from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools.torch import internals, pool, source_key
from kerncache._tools.torch.graphs.bypasses import count_bypass, unchecked
from kerncache._tools.torch.graphs.facts import GraphFacts
from kerncache._tools.torch.graphs.kinds import AOT
from kerncache._tools.torch.graphs.lookup import FOR_ALL_RANKS, GraphLookup, Pointer, stored_lines
from kerncache._tools.torch.graphs.remote import (
    FX_GRAPH_MISSING,
    AotCompile,
    RemoteCache,
    back_remote_cache,
)
from kerncache._tools.torch.internals import AOT_GRAPHS
from kerncache._tools.torch.keys import extended
from kerncache._tools.torch.state import operators
from kerncache._tools.torch.state.patches import InnerCompiler

# Lookups that missed, by the id of the very string that torch will save the result under. Equal
# keys can wait for their backward at the same time, with different facts.
_unsaved: dict[int, GraphLookup] = {}

back_remote_cache(AOT, AOT_GRAPHS, "AOTAutogradCache", "should_use_remote_autograd_cache")


def load_aot_graph(pointer: Pointer) -> Function | None:
    """Loads a result for a stored frame, whose own guards cover it. Needs a TracingContext."""
    facts, lines = GraphFacts(proved=pointer.proved), [FOR_ALL_RANKS] * pointer.for_all_ranks
    lookup = GraphLookup(AOT, pointer.key, lines, facts)
    cache: Any = internals.autograd_cache.AOTAutogradCache
    is_local = internals.autograd_cache.should_use_local_autograd_cache()
    with contextlib.ExitStack() as stack, context.open(AotCompile, AotCompile(facts, stack)):
        stack.enter_context(lookup)
        with context.open(GraphLookup, lookup):
            entry, content, _ = cache.find_guarded_entry(
                pointer.key, is_local, RemoteCache(), lambda guards, _: guards == pointer.guards, []
            )
        if entry is None:
            return None
        entry = copy.copy(entry)
        entry.guards_expr = None
        cudagraphs = internals.inductor_config.triton.cudagraphs
        options = {
            "cudagraphs": internals.inductor_utils.BoxedBool(cudagraphs),
            "boxed_forward_device_index": internals.cudagraph_utils.BoxedDeviceIndex(None),
        }
        try:
            compiled: Function = entry.wrap_post_compile([], entry.sanitized_aot_config, options)
        except internals.autograd_cache.FXGraphCacheMiss:
            lookup.reject(FX_GRAPH_MISSING)
            return None
        lookup.succeed()
    internals.autograd_cache.counters["aot_autograd"]["autograd_cache_hit"] += 1
    internals.artifacts.CacheArtifactManager.record_artifact("aot_autograd", pointer.key, content)
    return compiled


def expect_save(lookup: GraphLookup) -> None:
    """Torch is going to save this graph, or a new one in the place of the last."""
    lookup.forget_sealed()
    _unsaved[id(lookup.key)] = lookup


@AOT_GRAPHS.wraps("aot_module_simplified")
def _compile_aot_graph(original: Function, mod: Any, args: Any, *more: Any, **kwargs: Any) -> Any:
    if not AOT.enabled():
        pool.expect_work()
        with context.open(AotCompile, None):
            return original(mod, args, *more, **kwargs)
    source_key.recall()
    code: list[object] = list(filter(operators.is_users_callable, dict.fromkeys(map(type, args))))
    if inner := context.get(InnerCompiler):
        code.append(inner.function)
    facts = GraphFacts(getattr(mod, "gm", mod), args, code, kwargs.get("decompositions") or {})
    with contextlib.ExitStack() as stack, context.open(AotCompile, AotCompile(facts, stack)):
        return original(mod, args, *more, **kwargs)


@AOT_GRAPHS.wraps("autograd_cache_key")
def _name_aot_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if context.get(AotCompile) and getattr(args[2], "precompile_backend_id", None):
        # `aot_compile` draws this in each process, and newer releases of torch put it in the key.
        args = (*args[:2], dataclasses.replace(args[2], precompile_backend_id=None), *args[3:])
    key, debug_lines = original(*args, **kwargs)
    # For a graph that has no key, `aot_compile` draws a random one, which a seeded job repeats.
    # Real ones begin with a letter. From torch 2.13 on, neither sort need have any debug lines.
    if not (key[0].isalpha() and (compile := context.get(AotCompile))):
        return key, debug_lines
    if not compile.lookup:
        compile.facts.begin_tracing()
        try:
            key, debug_lines = extended(key, debug_lines, compile.facts.marks())
        except UncheckableError as error:
            count_bypass(AOT, unchecked(error))
            return key, debug_lines
        lines, lease = stored_lines(debug_lines, compile.facts), _saves_a_bundle_at_once(args[1])
        compile.lookup = GraphLookup(AOT, key, lines, compile.facts, can_make=True, lease=lease)
        compile.stack.enter_context(compile.lookup)
    context.set(GraphLookup, compile.lookup)
    return compile.lookup.key, debug_lines


def _saves_a_bundle_at_once(inputs: list[Any]) -> bool:
    """A bundled entry holds its FX graphs, which have no leases of their own, so it takes one.

    If backward is compiled later, though, the entry is stored only after the job's own code has
    run. That code may wait in a collective for a worker that waits for the lease.
    """
    trains = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
    config = internals.autograd_config
    ask = internals.autograd_cache.optional("should_bundle_autograd_cache")
    bundles = ask() if ask else config.bundled_autograd_cache
    return bool(bundles and (config.optional("force_non_lazy_backward_lowering") or not trains))


@AOT_GRAPHS.wraps("wrap_post_compile")
def _load_aot_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except Exception as error:  # Torch would hide it, and leave the entry as it is.
        if compile := context.get(AotCompile):
            compile.load_error = error
        raise


@AOT_GRAPHS.wraps("try_load")
def _find_aot_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not (compile := context.get(AotCompile)):
        return original(*args, **kwargs)
    with context.open(GraphLookup, None):
        while True:
            compile.load_error = None
            try:
                result = original(*args, **kwargs)
            except Exception as error:  # As it does under strict_autograd_cache.
                if _should_try_next(compile, error, raised=True):
                    continue
                raise
            # From torch 2.12 on, the function comes with a new configuration.
            loaded = (result[0] if isinstance(result, tuple) else result) is not None
            if loaded or not _should_try_next(compile, compile.load_error, raised=False):
                break
    if not loaded:
        pool.expect_work()
    if lookup := compile.lookup:
        if loaded:
            lookup.succeed()
        else:
            expect_save(lookup)
            compile.stack.callback(lookup.settle_facts)
            compile.stack.enter_context(lookup.facts.making())
    return result


@AOT_GRAPHS.wraps("load", may_raise=True)
def _find_or_make_aot_graph(
    original: Function, dispatch_and_compile: Function, mod: Any, *args: Any
) -> Any:
    """Torch 2.8 looks for the graph and compiles it in one call."""
    if not context.get(AotCompile):
        return original(dispatch_and_compile, mod, *args)
    if found := _find_aot_graph(original, lambda: None, mod, *args):
        return found
    with internals.autograd_cache.sanitize_gm_for_cache(getattr(mod, "gm", mod)):
        return dispatch_and_compile()


def _should_try_next(compile: AotCompile, error: Exception | None, raised: bool) -> bool:
    lookup = compile.lookup
    if not (lookup and lookup.taken):
        return False
    _forget_artifact(lookup.taken.content)
    if not isinstance(error, internals.autograd_cache.FXGraphCacheMiss):
        return lookup.fail(error or ValueError("torch could not use it"))
    is_local = lookup.taken.is_local
    if not is_local:
        lookup.reject(FX_GRAPH_MISSING)
    return raised and not is_local


def _forget_artifact(content: bytes) -> None:
    """Torch lists an entry among the compile's artifacts before it loads it.

    `standalone_compile` cannot save a result that lists two, and vLLM then fails.
    """
    manager = internals.artifacts.CacheArtifactManager
    listed = manager._new_cache_artifacts.get("aot_autograd", [])
    for artifact in [each for each in listed if each.content == content]:
        listed.remove(artifact)
        manager._seen_artifacts.discard(artifact)


@AOT_GRAPHS.wraps("save")
def _save_aot_graph(original: Function, key: str, *args: Any, **kwargs: Any) -> Any:
    with context.open(GraphLookup, _unsaved.pop(id(key), None)), watch.watching(None):
        return original(key, *args, **kwargs)
