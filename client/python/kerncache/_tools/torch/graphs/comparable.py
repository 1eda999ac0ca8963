"""Puts an FX graph or an AOT entry in the form in which --check compares it."""

import pickle
import re
from types import SimpleNamespace
from typing import Any

from kerncache._session import Files, Form
from kerncache._tools.torch.flatten import Flattener, Rule, ignore
from kerncache._tools.torch.keys import key_details
from kerncache._tools.triton.comparable import of_kernel

# What generated code says of itself. Each pattern's group, if it has one, is kept.
_LABELS = (
    # Comments have the graph's number in its process, paths, and the addresses of constants.
    r"^[ \t]*(?:#(?: .*)?|//.*)\n",
    r"^(\w+ = None)  # .*",
    # A label for the profiler has that number too.
    r"graph_\d+_(inductor_wrapper_call|cpp_fused)",
    # Kernels and assertions are named for the job's operators, as `rsub` for the graph's `sub`.
    r"\b(?:cpp|triton_[a-z]+)_fused\w*(_\d+)\b",
    r"^([ \t]*assert_(?:size_stride|alignment)\([^'\"\n]*), ['\"].*",
)
# Whether a C++ wrapper uses one of these again goes by an address, so each use gets the contents.
_ARRAY = r"(?m)^.* (int_array_\d+)\[\] = (\{.*\});\n"
# It runs only if the module is the main program, and holds the maker's example sizes.
_BENCHMARK = r"(?ms)^def (?:get_args|benchmark_compiled_module)\(.*"
_TIMES = ("_time_taken_ns", "forward_time_taken_ns", "backward_time_taken_ns")
# The number of a graph in its process, and a hash of the code with its comments.
_NUMBERS = ("aot_id", "graph_id", "compile_id_str", "precompile_backend_id", "cache_key")
# Text for logs and messages, with paths, line numbers, addresses or the environment in it.
_LOGS = (
    *("aot_joint_graph_str", "aot_forward_graph_str", "aot_backward_graph_str"),
    *("runnable_graph_str", "inductor_post_grad_graph_str", "_fx_graph_cache_debug_lines"),
    *("inductor_provenance_mapping_str", "inductor_provenance_stack_traces_str", "cache_linemap"),
    *("stack_trace", "stack_traces", "mutating_use_stack_trace", "tangent_source_stack_traces"),
)
# They count the hits of other caches too, and work that a process does only once.
_STATISTICS = ("counter_deltas", "metrics_deltas")


def _code(source: str) -> str:
    arrays = dict(re.findall(_ARRAY, source))
    source = re.sub(_ARRAY, "", source)
    source = re.sub(r"\bint_array_\d+", lambda name: arrays.get(name[0], name[0]), source)
    for pattern in _LABELS:
        source = re.sub(pattern, lambda found: "".join(found.groups()), source, flags=re.MULTILINE)
    kernels, wait, rest = source.rpartition("async_compile.wait(")
    return kernels + wait + re.sub(_BENCHMARK, "", rest)


def _pointer(pointer: tuple[str, list[str]]) -> object:
    """The details tell in which part two keys differ."""
    key, debug_lines = pointer
    details = {f"digest_of_{name}": text for name, text in key_details(debug_lines).items()}
    return SimpleNamespace(**details, key=key)


_RULES: dict[str, Rule] = {
    **dict.fromkeys([*_TIMES, *_NUMBERS, *_LOGS, *_STATISTICS], ignore),
    "source_code": _code,
    "fx_graph_cache_info": _pointer,
    "fx_kwargs": lambda options: SimpleNamespace(**options),
    # Their text quotes the stack.
    "disabled_cudagraphs_reason": bool,
    "cudagraph_fail_reasons": len,
}


def of_graph(files: Files) -> Form:
    kernels: dict[str, str] = {}

    def set_kernels_aside(bundle: Any) -> None:
        """A bundle has the kernels that its maker happened to compile, and how it tuned them."""
        for kernel in bundle.kernel_artifacts if bundle else ():
            form = of_kernel({each.filename: each.payload for each in kernel.artifacts})
            for name, text in form.parts.items():
                kernels[f"kernel {kernel.kernel_hash[:8]}/{name}"] = text

    flattener = Flattener(_RULES | {"_triton_bundle": set_kernels_aside})
    parts = dict(flattener.flatten(pickle.loads(files[""])))
    # Code comes first, since it shows a difference best.
    code = {name: text for name, text in parts.items() if name.endswith("source_code")}
    return Form(code | parts, kernels)
