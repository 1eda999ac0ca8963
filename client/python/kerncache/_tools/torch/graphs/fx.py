"""Looks up, and stores, the graphs that Inductor compiles."""

import contextlib
from typing import Any

from kerncache._dependencies import watch
from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.python_code import digest_with_all_it_reads
from kerncache._hashing import config_hash
from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools.torch import internals
from kerncache._tools.torch.graphs.bypasses import count_bypass, unchecked
from kerncache._tools.torch.graphs.facts import PLACEMENT, GraphFacts
from kerncache._tools.torch.graphs.kinds import FX
from kerncache._tools.torch.graphs.lookup import GraphLookup, stored_lines
from kerncache._tools.torch.graphs.remote import AotCompile, FxCompile, back_remote_cache
from kerncache._tools.torch.internals import FX_GRAPHS
from kerncache._tools.torch.keys import extended

back_remote_cache(FX, FX_GRAPHS, "FxGraphCache", "should_use_remote_fx_graph_cache")


@FX_GRAPHS.wraps("_compile_fx_inner")
def _compile_fx_graph(
    original: Function, gm: Any, example_inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    stack, facts = contextlib.ExitStack(), GraphFacts(gm, example_inputs)
    if (outer := context.get(AotCompile)) and facts.contents.calls("as_strided"):
        outer.facts.add(PLACEMENT)  # Tracing may have turned a view into an absolute offset.
    with stack, context.open(FxCompile, FxCompile(facts, stack)):
        if not internals.autograd_config.bundled_autograd_cache:  # Else it has no entry of its own.
            stack.enter_context(watch.watching(None))
        return original(gm, example_inputs, *args, **kwargs)


@FX_GRAPHS.wraps("prepare_key")
def _name_fx_graph(
    original: Function, gm: Any, example_inputs: Any, fx_kwargs: Any, *args: Any, **kwargs: Any
) -> Any:
    """Adds to the key what a lookup from an AOT entry, which has no graph, could not check."""
    if not (FX.enabled() and (compile := context.get(FxCompile))):
        return original(gm, example_inputs, fx_kwargs, *args, **kwargs)
    named, info = original(gm, example_inputs, fx_kwargs, *args, **kwargs)
    if not named:
        return named, info
    facts = compile.facts
    facts.begin_lowering()
    try:
        key, lines = extended(named[0], named[1], _more_of_key(facts, fx_kwargs))
    except UncheckableError as error:
        count_bypass(FX, unchecked(error))
        return named, info
    named, compile.is_named = (key, stored_lines(lines, facts)), True
    return named, info


def _more_of_key(facts: GraphFacts, fx_kwargs: Any) -> dict[str, str]:
    more, contents, placement = facts.marks(), facts.contents, facts.placement
    if fx_kwargs.get("is_backward") and (donated := internals.inductor_utils.get_donated_idxs()):
        more["donated_buffers"] = config_hash(donated)
    if contents.users_code:
        more["graph_code"] = digest_with_all_it_reads(contents.users_code)
    if placement.offsets and contents.calls("as_strided"):
        more["input_offsets"] = config_hash(placement.offsets)
    if placement.overlaps and contents.calls("copy_"):
        more["input_overlaps"] = config_hash(placement.overlaps)
    return more


@FX_GRAPHS.wraps("load_with_key")
def _load_fx_graph(
    original: Function, key: str, debug_lines: list[str], *args: Any, **kwargs: Any
) -> Any:
    # AOTAutograd passes its own test of guards, and does not compile the graph if it misses.
    compile = context.get(FxCompile) if kwargs.get("evaluate_guards") is None else None
    is_ours = compile.is_named if compile else context.get(AotCompile) is not None
    if not (is_ours and FX.enabled()):
        return original(key, debug_lines, *args, **kwargs)
    facts = compile.facts if compile else GraphFacts()
    lookup = GraphLookup(FX, key, debug_lines, facts, can_make=bool(compile), lease=bool(compile))
    with contextlib.ExitStack() as stack, context.open(GraphLookup, lookup):
        stack.enter_context(lookup)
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
            compile.stack.enter_context(facts.making())
    return graph, info


@FX_GRAPHS.wraps("_save_graph")
def _save_fx_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    compile = context.get(FxCompile)
    with context.open(GraphLookup, compile.lookup if compile else None), watch.watching(None):
        return original(*args, **kwargs)
