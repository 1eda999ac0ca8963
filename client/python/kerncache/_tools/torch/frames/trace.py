"""Notes what Dynamo reads and does while it traces one frame. It changes none of that."""

import dataclasses
import os
import re
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

import torch

from kerncache._dependencies import watch
from kerncache._dependencies.python_code import Recorder
from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools.torch import internals
from kerncache._tools.torch.frames import lines
from kerncache._tools.torch.frames.optimizers import OptimizerUse, has_own_initializer
from kerncache._tools.torch.graphs.lookup import GraphLookup
from kerncache._tools.torch.graphs.remote import AotCompile
from kerncache._tools.torch.internals import FRAMES
from kerncache._tools.triton.facts import kernel_behind

# A reader calls again those of torch's functions that gave Dynamo a constant, but not these.
_CHANGES_STATE = re.compile(r"crement|enter|exit|push|pop|set_|exchange")
STATIC_MARK = "_dynamo_static_input_type"
_BYPASSES = "its graph bypasses AOTAutograd's cache"


class CompiledGraph(NamedTuple):
    # What AOTAutograd has returned.
    function: Function
    lookup: GraphLookup
    # The sources of the tensors that it holds, which come before its arguments.
    held: list[Any]


@dataclasses.dataclass
class Trace:
    code: CodeType
    # Of the user's code that really runs meanwhile, such as a config's `__getattribute__`.
    facts: Recorder
    # Called as soon as it is known that no other worker, or no other rank, can use the frame.
    on_refusal: Callable[[], None]
    on_use_of_rank: Callable[[], None]
    obstacle: str = ""
    # Dynamo's OutputGraph, of its latest attempt.
    output: Any = None
    guards: list[Any] = dataclasses.field(default_factory=list)
    # Those that Dynamo drops, as on the standard library's globals, which it takes for constants.
    dropped_guards: list[Any] = dataclasses.field(default_factory=list)
    # The sources of the functions and methods that it has met. Dynamo has no guard for some.
    callables: dict[Any, None] = dataclasses.field(default_factory=dict)
    guards_state: Any = None
    shape_guards: Any = None
    # Each with its globals, by id. An attempt that meets a graph break is followed by another.
    inlined: dict[int, tuple[CodeType, dict[str, Any]]] = dataclasses.field(default_factory=dict)
    inlined_at_last: set[int] = dataclasses.field(default_factory=set)
    # Calls such as `dist.get_rank()`, whose results Dynamo builds in without a guard.
    questions: list[tuple[Any, ...]] = dataclasses.field(default_factory=list)
    # How to have torch make each function that resumes after a graph break, by its code's id.
    resumptions: dict[int, tuple[Any, ...]] = dataclasses.field(default_factory=dict)
    # The code that Dynamo has decided never to trace, by id.
    skipped: dict[int, CodeType] = dataclasses.field(default_factory=dict)
    # The sources whose tensors were marked as static for CUDA graphs, and each one's earlier mark.
    marked: dict[Any, bool] = dataclasses.field(default_factory=dict)
    earlier_marks: dict[int, str | None] = dataclasses.field(default_factory=dict)
    # The sources of tensors whose addresses are guarded, by id. Graphs hold those as attributes.
    held: dict[int, Any] = dataclasses.field(default_factory=dict)
    # By the optimizer's id.
    optimizers: dict[int, OptimizerUse] = dataclasses.field(default_factory=dict)
    # The ids of the Triton kernels that it has reached through guarded objects.
    kernels: set[int | None] = dataclasses.field(default_factory=set)
    compiled: list[CompiledGraph] = dataclasses.field(default_factory=list)
    latest_lookup: GraphLookup | None = None

    def refuse(self, obstacle: str) -> None:
        if not self.obstacle:
            self.obstacle = obstacle
            self.on_refusal()


@FRAMES.wraps("trace_frame", "InstructionTranslator.run")
def _attempt(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not (trace := context.get(Trace)):
        return original(*args, **kwargs)
    trace.inlined_at_last.clear()
    trace.dropped_guards.clear()
    trace.callables.clear()
    try:
        with trace.facts.watching():
            return original(*args, **kwargs)
    except Exception:
        if trace.output:  # If Dynamo gives up, this is what it had seen.
            trace.guards = list(trace.output.guards)
            trace.guards_state = trace.output.dump_guards_state()
        raise


@FRAMES.wraps("OutputGraph.__init__")
def _begin_output(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    original(self, *args, **kwargs)
    if trace := context.get(Trace):
        trace.output = self
        vars(self).setdefault("import_sources", {})


@FRAMES.wraps("import_source")
def _import(original: Function, self: Any, module_name: str) -> Any:
    """Later releases keep this table themselves."""
    source = original(self, module_name)
    if trace := context.get(Trace):
        trace.output.import_sources[source.global_name] = module_name
    return source


@FRAMES.wraps("GuardBuilder.SHAPE_ENV")
def _guard_shapes(original: Function, self: Any, guard: Any) -> Any:
    if not (trace := context.get(Trace)):
        return original(self, guard)
    setting, value = internals.saving_guards()
    earlier, vars(self)[setting] = vars(self)[setting], value
    try:
        original(self, guard)
    finally:
        vars(self)[setting] = earlier
    manager = self.check_fn_manager
    trace.shape_guards, manager.shape_code_parts = manager.shape_code_parts, None
    trace.guards = list(manager.output_graph.guards)
    trace.guards_state = manager.output_graph.dump_guards_state()


@FRAMES.wraps("InliningInstructionTranslator.__init__")
def _inline(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    original(self, *args, **kwargs)
    if trace := context.get(Trace):
        trace.inlined[id(self.f_code)] = self.f_code, self.f_globals
        trace.inlined_at_last.add(id(self.f_code))
        # Dynamo has no guard for a variable that is not set.
        if self.f_code is type(os.environ).__getitem__.__code__:
            name = self.symbolic_locals["key"].as_python_constant()
            trace.questions.append((os.getenv, [name], {}))


@FRAMES.wraps("install_guard")
def _add_guards(original: Function, /, *guards: Any, **kwargs: Any) -> Any:
    is_dropped = internals.dynamo_source.optional("is_from_skip_guard_source")
    if is_dropped and (trace := context.get(Trace)):
        trace.dropped_guards += (each for each in guards if is_dropped(each.originating_source))
    return original(*guards, **kwargs)


@FRAMES.wraps("VariableBuilder.__call__")
def _meet_object(original: Function, self: Any, value: Any) -> Any:
    if (trace := context.get(Trace)) and _is_reachable(self.source):
        if kernel := kernel_behind(value):
            trace.kernels.add(kernel)
        if kernel or callable(value):
            trace.callables[self.source] = None
    return original(self, value)


def _is_reachable(source: Any) -> bool:
    """Whether it begins at a local or a global, and not at an object that Dynamo has made."""
    roots = internals.dynamo_source.LocalSource, internals.dynamo_source.GlobalSource
    return type(root_of(source)) in roots


def root_of(source: Any) -> Any:
    return source.get_base() if hasattr(source, "get_base") else source


@FRAMES.wraps("TorchInGraphFunctionVariable.call_function")
def _call_torch(original: Function, self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    result = original(self, tx, args, kwargs)
    if (
        (trace := context.get(Trace))
        and _is_constant(result)
        and result.as_python_constant() is not None
        and getattr(self.value, "__module__", None) != "math"
        and not _CHANGES_STATE.search(getattr(self.value, "__name__", ""))
        and all(map(_is_constant, [*args, *kwargs.values()]))
    ):
        named = {name: each.as_python_constant() for name, each in kwargs.items()}
        question = self.value, [each.as_python_constant() for each in args], named
        if question not in trace.questions:
            trace.questions.append(question)
    return result


def _is_constant(variable: Any) -> bool:
    """Asking one that Dynamo has not looked at would add its guards."""
    is_plain = variable.is_realized() and not getattr(variable, "is_tensor", bool)()
    return is_plain and variable.is_python_constant()


@FRAMES.wraps("ContinueExecutionCache.lookup")
def _resume(original: Function, cls: Any, code: CodeType, lineno: int, *key: Any) -> Any:
    resumed = original(cls, code, lineno, *key)
    if trace := context.get(Trace):
        trace.resumptions[id(resumed)] = code, lines.offset_of(code, lineno), key
    return resumed


def _is_tracing() -> bool:
    """For functions that a job may call without ever compiling. The check imports Inductor."""
    return context.get(Trace) is not None


@FRAMES.wraps("skip_code", only_if=_is_tracing)
def _skip(original: Function, code: CodeType) -> Any:
    if trace := context.get(Trace):
        trace.skipped[id(code)] = code
    return original(code)


@FRAMES.wraps("VariableBuilder.mark_static_input")
def _mark_static(original: Function, self: Any, value: Any, guard: bool) -> Any:
    if trace := context.get(Trace):
        trace.marked[self.source] = guard
    return original(self, value, guard)


@FRAMES.wraps("mark_static_address", only_if=_is_tracing)
def _mark(original: Function, t: Any, *args: Any, **kwargs: Any) -> Any:
    if trace := context.get(Trace):
        trace.earlier_marks.setdefault(id(t), vars(t).get(STATIC_MARK))
    return original(t, *args, **kwargs)


@FRAMES.wraps("OptimizerVariable.__init__")
def _meet_optimizer(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    original(self, *args, **kwargs)
    if (trace := context.get(Trace)) and id(self.value) not in trace.optimizers:
        if not _is_reachable(self.source):
            trace.refuse("it makes an optimizer")
        trace.optimizers[id(self.value)] = OptimizerUse.begin(self.source, self.value)


@FRAMES.wraps("_set_capturable")
def _make_capturable(original: Function, self: Any, tx: Any) -> Any:
    original(self, tx)
    if trace := context.get(Trace):
        trace.optimizers[id(self.value)].note_capturable(self.value)


@FRAMES.wraps("get_python_args")
def _initialize_group(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    arguments = original(self, *args, **kwargs)
    if trace := context.get(Trace):
        if has_own_initializer(self.value):
            trace.refuse("Dynamo runs its optimizer's own _init_group")
        trace.optimizers[id(self.value)].note_call(self.value, *arguments)
    return arguments


@FRAMES.wraps("update_automatic_dynamic")
def _note_size(original: Function, tx: Any, *args: Any, **kwargs: Any) -> Any:
    if (trace := context.get(Trace)) and tx.f_code is not trace.code:
        trace.refuse("it adds to the sizes that another function has met")
    return original(tx, *args, **kwargs)


@FRAMES.wraps("invoke_and_store_as_constant", "OutputGraph.register_attr_or_module")
def _build_in(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if (trace := context.get(Trace)) and not isinstance(value := args[1], torch.fx.GraphModule):
        is_guarded = isinstance(value, torch.Tensor) and vars(value).get(STATIC_MARK) == "guarded"
        if is_guarded and _is_reachable(source := kwargs.get("source")):
            trace.held.setdefault(id(value), source)
        else:
            trace.refuse("a value is built into it with no guard, as by assume_constant_result")
    return original(*args, **kwargs)


@FRAMES.wraps("RandomVariable.__init__")
def _meet_generator(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if trace := context.get(Trace):
        trace.refuse("the state of a random.Random is built into it")
    return original(*args, **kwargs)


@FRAMES.wraps("AOTAutogradCache.try_load", "AOTAutogradCache.load")
def _look_up_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    if (trace := context.get(Trace)) and (compile := context.get(AotCompile)):
        trace.latest_lookup = compile.lookup
        if not compile.lookup:
            trace.refuse(_BYPASSES)
        elif not trace.kernels.issuperset(map(kernel_behind, compile.facts.users_code)):
            trace.refuse("its graph holds a function or tensor subclass of the job's own")
        elif not compile.lookup.for_all_ranks:
            trace.on_use_of_rank()
    return result


@FRAMES.wraps("aot_module_simplified")
def _compile_graph(original: Function, mod: Any, *args: Any, **kwargs: Any) -> Any:
    if not (trace := context.get(Trace)):
        return original(mod, *args, **kwargs)
    named = (
        *mod.named_parameters(remove_duplicate=False),
        *mod.named_buffers(remove_duplicate=False),
    )
    held = [trace.held.get(id(tensor)) for _, tensor in named]
    if _holds_objects(mod, dict(named)) or not all(held):
        trace.refuse("its graph holds a tensor or another object of this process")
    trace.latest_lookup = None
    try:
        with watch.watching(None):  # Each graph's entry has facts of its own.
            compiled = original(mod, *args, **kwargs)
    except Exception as error:
        if not isinstance(error, internals.exc.RestartAnalysis):
            trace.refuse("its graph failed to compile")
        raise
    if lookup := trace.latest_lookup:
        trace.compiled.append(CompiledGraph(compiled, lookup, held))
    else:
        trace.refuse(_BYPASSES)
    return compiled


def _holds_objects(graph: Any, tensors: dict[str, Any]) -> bool:
    """Other than subgraphs and these tensors."""
    return not isinstance(graph, torch.fx.GraphModule) or any(
        not isinstance(getattr(module, node.target, None), torch.fx.GraphModule)
        for module in graph.modules()
        if isinstance(module, torch.fx.GraphModule)
        for kind in ("get_attr", "call_module")
        for node in module.graph.find_nodes(op=kind)
        if not (module is graph and node.target in tensors)
    )
