"""Backs Inductor's remote caches of FX graphs and of AOTAutograd's results."""

import base64
import contextlib
import copy
import dataclasses
from typing import Any

from kerncache._dependencies import watch
from kerncache._dependencies.python_code import digest_with_all_it_reads
from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error
from kerncache._session import Scope
from kerncache._tools.torch.graphs import operators
from kerncache._tools.torch.graphs.facts import GraphFacts, overlaps_of
from kerncache._tools.torch.graphs.kinds import AOT, FX
from kerncache._tools.torch.graphs.lookup import FOR_ALL_RANKS, GraphLookup, Pointer
from kerncache._tools.torch.internals import LOAD_AOT_RESULT, torch_is_before

hook = Hook("graphs")
HOOKS = (hook,)

_CODECACHE = "torch._inductor.codecache"
_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
_FX_GRAPH_MISSING = "an FX graph that it points to is gone, or does not suit"


@dataclasses.dataclass
class _Compile:
    """A call that looks for one graph, and makes it if it must."""

    facts: GraphFacts
    # What ends with the call: its lease, and the watch on the user's code.
    stack: contextlib.ExitStack
    # Whether the key has all that it needs from here. If not, the graph is left to torch.
    is_named: bool = False
    lookup: GraphLookup | None = None
    load_error: Exception | None = None


_fx_compile: Scope[_Compile] = Scope()
_aot_compile: Scope[_Compile | None] = Scope()
# The lookup for which torch is drawing candidates, or whose new graph it is saving.
_active: Scope[GraphLookup | None] = Scope()
# AOT lookups that missed, by the id of the very string that torch will save the result under.
# Equal keys can wait for their backward at the same time, with different facts.
_unsaved: dict[int, GraphLookup] = {}


class _Remote:
    """Stands where torch expects a remote cache. Candidates take another way, for it has many."""

    def get(self, key: str) -> None:
        return None

    def put(self, key: str, value: dict[str, Any]) -> None:
        with warn_on_error("saving a graph"):
            if lookup := _active.current:
                lookup.publish(base64.b64decode(value["data"]))


# Changing the settings themselves would not do: newer releases of torch keep them per thread.


@hook.wraps("torch._inductor.utils", "should_use_remote_fx_graph_cache")
def _use_for_fx(original: Function) -> Any:
    return FX.enabled() or original()


@hook.wraps(_AUTOGRAD_CACHE, "should_use_remote_autograd_cache")
def _use_for_aot(original: Function) -> Any:
    return AOT.enabled() or original()


@hook.wraps(_CODECACHE, "FxGraphCache.get_remote_cache")
def _remote_for_fx(original: Function) -> Any:
    return _Remote() if FX.enabled() else original()


@hook.wraps(_AUTOGRAD_CACHE, "AOTAutogradCache.get_remote_cache")
def _remote_for_aot(original: Function) -> Any:
    return _Remote() if AOT.enabled() else original()


@hook.wraps(_CODECACHE, "GuardedCache.iterate_over_candidates")
def _candidates(original: Function, cls: Any, local: bool, remote_cache: Any, key: str) -> Any:
    lookup = _active.current
    if not lookup or lookup.key != key:
        return original(cls, local, remote_cache, key)
    directory = cls._get_tmp_dir_for_key(key) if local else None
    candidates = lookup.candidates(directory, lambda: original(cls, True, None, key))
    # From torch 2.11 on, a third item says whether the graph was found locally.
    width = 3 if hasattr(cls, "_record_result") else 2
    return ((each.graph, each.content, each.is_local)[:width] for each in candidates)


@hook.wraps(_CODECACHE, "FxGraphCache._write_to_local_cache")
@hook.wraps(_AUTOGRAD_CACHE, "AOTAutogradCache._write_to_local_cache")
def _write_locally(original: Function, key: str, content: bytes) -> Any:
    lookup = _active.current
    return original(key, lookup.with_record(content) if lookup and lookup.key == key else content)


# FX graphs.


@hook.wraps("torch._inductor.compile_fx", "_compile_fx_inner")
def _compile_fx_graph(original: Function, gm: Any, *args: Any, **kwargs: Any) -> Any:
    from torch._functorch import config

    with contextlib.ExitStack() as stack, _fx_compile.open(_Compile(GraphFacts(gm), stack)):
        if not config.bundled_autograd_cache:  # Else it has no entry of its own.
            stack.enter_context(watch.watching(None))
        return original(gm, *args, **kwargs)


@hook.wraps(_CODECACHE, "FxGraphCache.prepare_key")
def _name_fx_graph(original: Function, gm: Any, *args: Any, **kwargs: Any) -> Any:
    """Adds to the key what a later lookup cannot check, when it has only an AOT entry's pointer."""
    from torch._inductor.codecache import sha256_hash
    from torch._inductor.utils import get_donated_idxs

    if not (FX.enabled() and (compile := _fx_compile.current)):
        return original(gm, *args, **kwargs)
    facts, more = compile.facts, {}
    if args[1].get("is_backward") and (donated := get_donated_idxs()):
        more["donated_buffers"] = sha256_hash(repr(donated).encode())
    if code := facts.contents.users_code:
        more["graph_code"] = digest_with_all_it_reads(code)
    named, info = original(gm, *args, **kwargs)
    if not named:
        return named, info
    key, lines = named
    if more:
        key = key[0] + sha256_hash(repr([key, more]).encode())
        lines = [*lines, *(f"[{digest}] {name}: " for name, digest in more.items())]
    facts.begin_lowering()
    named, compile.is_named = (key, _with_scope(lines, facts)), True
    return named, info


def _with_scope(debug_lines: list[str], facts: GraphFacts) -> list[str]:
    return debug_lines if facts.may_depend_on_rank else [*debug_lines, FOR_ALL_RANKS]


@hook.wraps(_CODECACHE, "FxGraphCache.load_with_key")
def _load_fx_graph(
    original: Function, key: str, debug_lines: list[str], *args: Any, **kwargs: Any
) -> Any:
    # AOTAutograd passes its own test of guards, and does not compile the graph if it misses.
    compile = _fx_compile.current if kwargs.get("evaluate_guards") is None else None
    if not (FX.enabled() and (compile.is_named if compile else _aot_compile.current)):
        return original(key, debug_lines, *args, **kwargs)
    facts = compile.facts if compile else GraphFacts()
    lookup = GraphLookup(FX, key, debug_lines, facts, lease=compile is not None)
    with contextlib.ExitStack() as stack, _active.open(lookup):
        stack.callback(lookup.close)
        while True:
            try:
                graph, info = original(key, debug_lines, *args, **kwargs)
            except Exception as error:
                if lookup.fail(error):
                    continue
                raise
            if graph is not None or not lookup.fail(OSError("torch could not load it")):
                break
        if graph is not None:
            lookup.succeed()
        elif compile:
            compile.lookup = lookup
            compile.stack.push(stack.pop_all())
            if facts.needs_watching:
                compile.stack.enter_context(facts.watching())
    return graph, info


@hook.wraps(_CODECACHE, "FxGraphCache._save_graph")
def _save_fx_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    compile = _fx_compile.current
    with _active.open(compile.lookup if compile else None), watch.watching(None):
        return original(*args, **kwargs)


# AOTAutograd's results.


def current_aot_facts() -> GraphFacts | None:
    """Those of the graph that AOTAutograd is compiling, if kerncache may store the result."""
    compile = _aot_compile.current
    return compile.facts if compile else None


def current_aot_lookup() -> GraphLookup | None:
    compile = _aot_compile.current
    return compile.lookup if compile else None


def load_aot_graph(pointer: Pointer) -> Function | None:
    """For a caller that has no graph, and answers for the guards. Needs a TracingContext."""
    from torch._functorch._aot_autograd import autograd_cache
    from torch._inductor import config
    from torch._inductor.cudagraph_utils import BoxedDeviceIndex
    from torch._inductor.utils import BoxedBool

    facts, lines = GraphFacts(overlaps=pointer.overlaps), [FOR_ALL_RANKS] * pointer.for_all_ranks
    lookup = GraphLookup(AOT, pointer.key, lines, facts, lease=False)
    cache: Any = autograd_cache.AOTAutogradCache
    is_local = autograd_cache.should_use_local_autograd_cache()
    with contextlib.ExitStack() as stack, _aot_compile.open(_Compile(facts, stack)):
        stack.callback(lookup.close)
        with _active.open(lookup):
            entry, *_ = cache.find_guarded_entry(
                pointer.key, is_local, _Remote(), lambda guards, _: guards == pointer.guards, []
            )
        if entry is None:
            return None
        entry = copy.copy(entry)
        entry.guards_expr = None
        options = {
            "cudagraphs": BoxedBool(config.triton.cudagraphs),
            "boxed_forward_device_index": BoxedDeviceIndex(None),
        }
        try:
            compiled: Function = entry.wrap_post_compile([], entry.sanitized_aot_config, options)
        except autograd_cache.FXGraphCacheMiss:
            lookup.reject(_FX_GRAPH_MISSING)
            return None
        lookup.succeed()
    autograd_cache.counters["aot_autograd"]["autograd_cache_hit"] += 1
    return compiled


@hook.wraps("torch._functorch.aot_autograd", "aot_module_simplified")
def _compile_aot_graph(original: Function, mod: Any, args: Any, *more: Any, **kwargs: Any) -> Any:
    if not AOT.enabled():
        with _aot_compile.open(None):
            return original(mod, args, *more, **kwargs)
    decompositions = (kwargs.get("decompositions") or {}).values()
    code = filter(operators.is_users_callable, [*map(type, args), *decompositions])
    facts = GraphFacts(getattr(mod, "gm", mod), list(dict.fromkeys(code)), overlaps_of(args))
    with contextlib.ExitStack() as stack, _aot_compile.open(_Compile(facts, stack)):
        return original(mod, args, *more, **kwargs)


@hook.wraps(_AUTOGRAD_CACHE, "autograd_cache_key")
def _name_aot_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if _aot_compile.current and getattr(args[2], "precompile_backend_id", None):
        # `aot_compile` draws this in each process, and newer releases of torch put it in the key.
        args = (*args[:2], dataclasses.replace(args[2], precompile_backend_id=None), *args[3:])
    key, debug_lines = original(*args, **kwargs)
    # For a graph that has no key, `aot_compile` draws a random one, which a seeded job repeats.
    # Real ones begin with a letter. From torch 2.13 on, neither sort need have any debug lines.
    if not (key[0].isalpha() and (compile := _aot_compile.current)):
        return key, debug_lines
    if not compile.lookup:
        compile.facts.begin_tracing()
        lines, lease = _with_scope(debug_lines, compile.facts), _saves_a_bundle_at_once(args[1])
        compile.lookup = GraphLookup(AOT, key, lines, compile.facts, lease)
        compile.stack.callback(compile.lookup.close)
    _active.current = compile.lookup
    return compile.lookup.key, debug_lines


def _saves_a_bundle_at_once(inputs: list[Any]) -> bool:
    """A bundled entry holds its FX graphs, so no lease on those spares the other workers.

    But where backward is compiled later, so is the entry stored, after the job's own code has run.
    That code may wait in a collective for a worker that waits for the lease.
    """
    import torch
    from torch._functorch import config
    from torch._functorch._aot_autograd import autograd_cache

    trains = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
    if torch_is_before(2, 9):
        return config.bundled_autograd_cache and not trains
    return autograd_cache.should_bundle_autograd_cache() and (
        getattr(config, "force_non_lazy_backward_lowering", False) or not trains
    )


@hook.wraps(*LOAD_AOT_RESULT)
def _load_aot_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except Exception as error:  # Torch would hide it, and leave the entry as it is.
        if compile := _aot_compile.current:
            compile.load_error = error
        raise


def _find_aot_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not (compile := _aot_compile.current):
        return original(*args, **kwargs)
    with _active.open(None):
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
    if lookup := compile.lookup:
        if loaded:
            lookup.succeed()
        else:
            _unsaved[id(lookup.key)] = lookup
            compile.stack.callback(lookup.settle_facts)
            if lookup.facts.needs_watching:
                compile.stack.enter_context(lookup.facts.watching())
    return result


def _find_or_make_aot_graph(
    original: Function, dispatch_and_compile: Function, mod: Any, *args: Any
) -> Any:
    """Torch 2.8 looks for the graph and compiles it in one call."""
    from torch._functorch._aot_autograd.autograd_cache import sanitize_gm_for_cache

    if found := _find_aot_graph(original, lambda: None, mod, *args):
        return found
    with sanitize_gm_for_cache(getattr(mod, "gm", mod)):
        return dispatch_and_compile()


if torch_is_before(2, 9):
    hook.wraps(_AUTOGRAD_CACHE, "AOTAutogradCache.load", may_raise=True)(_find_or_make_aot_graph)
else:
    hook.wraps(_AUTOGRAD_CACHE, "AOTAutogradCache.try_load")(_find_aot_graph)


def _should_try_next(compile: _Compile, error: Exception | None, raised: bool) -> bool:
    from torch._functorch._aot_autograd.autograd_cache import FXGraphCacheMiss

    lookup = compile.lookup
    if not (lookup and lookup.taken):
        return False
    if not isinstance(error, FXGraphCacheMiss):
        return lookup.fail(error or ValueError("torch could not use it"))
    is_local = lookup.taken.is_local
    if not is_local:
        lookup.reject(_FX_GRAPH_MISSING)
    return raised and not is_local


@hook.wraps(_AUTOGRAD_CACHE, "AOTAutogradCache.save")
def _save_aot_graph(original: Function, key: str, *args: Any, **kwargs: Any) -> Any:
    with _active.open(_unsaved.pop(id(key), None)), watch.watching(None):
        return original(key, *args, **kwargs)
