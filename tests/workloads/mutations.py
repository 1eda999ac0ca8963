"""Many small compiles, each of which gets its answer from another thing that its key leaves out.

Each case takes 2 or 3, arranges the job accordingly, and returns an answer that should equal it.
The arguments name the cases that get 3. Few graphs have a kernel, so little C++ is compiled.
"""

import configparser
import contextlib
import functools
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
import torch.fx.traceback
import torch.nn.functional as F
from torch._inductor import config, decomposition, lowering
from torch._inductor.choices import InductorChoices
from torch._inductor.codegen import common, wrapper
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.virtualized import V
from torch.utils._python_dispatch import _disable_current_modes

aten = torch.ops.aten
CASES = {}
# Cases whose value depends on something that no reader could check, so that they never hit.
UNCHECKABLE = {"clock", "open_file", "mark_read_in_a_library"}


def case(function):
    CASES[function.__name__] = function
    return function


@torch.library.custom_op("mutations::times", mutates_args=())
def times(x: torch.Tensor, k: float) -> torch.Tensor:
    return x * k


times.register_fake(lambda x, k: torch.empty_like(x))
TIMES = torch.ops.mutations.times.default


def compiled(function, *inputs, **options):
    return torch.compile(lambda *given: function(*given), dynamic=False, **options)(*inputs)


def ones():
    """Each case has a size of its own, so that none hits on another's graph."""
    return torch.ones(list(CASES).index(running) + 2)


def gradient(slope):
    """Of an operator whose backward calls `slope`."""
    op = torch.library.custom_op(
        f"mutations::{running}", mutates_args=(), schema="(Tensor x) -> Tensor"
    )(lambda x: x.clone())
    op.register_fake(torch.empty_like)
    op.register_autograd(lambda ctx, grad: times(grad, float(slope())))
    x = ones().requires_grad_()
    compiled(op, x).backward(ones())
    return x.grad[0].item()


def scaled():
    return compiled(lambda x: times(x, 1.0), ones())[0].item()


def set_scales(graph, scale_of):
    for node in graph.find_nodes(op="call_function", target=TIMES):
        node.update_arg(1, float(scale_of(node)))


# Inputs.


@case
def offset_of_overlap(value):
    def fill(row, table):
        row.fill_(1)
        return times(table, 1.0)

    table = torch.zeros(4, 2)
    compiled(fill, table[value], table)
    return table[:, 0].argmax().item()


@case
def leaf(value):
    """Only the hit or miss tells."""
    x = ones().requires_grad_()
    compiled(torch.dot, x if value == 2 else x.clone(), ones()).backward()
    return value


@case
def narrower_guard(value):
    limit = {2: 16, 3: 64}[value]

    def scores(x):
        if len(x) > limit:
            raise ValueError("too long")
        return x @ x.T

    x = torch.ones(8, 4)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=limit)
    return value if len(torch.compile(scores)(x)) == 8 else None


@case
def method_in_closure(value):
    method = {2: torch.Tensor.t, 3: torch.Tensor.detach}[value]
    return compiled(lambda x: times(method(x), 1.0), torch.ones(3, 2)).shape[0]


@case
def secret_in_guard(value):
    """The frame depends on a variable's text, and yet needs only its digest."""
    os.environ["MUTATED_KEY"] = f"{os.getenv('API_KEY')}{value}"
    return compiled(lambda x: times(x, float(os.environ["MUTATED_KEY"][-1])), ones())[0].item()


# What code reads.


@case
def file(value):
    Path("slope.json").write_text(str(value))
    return gradient(lambda: json.loads(Path("slope.json").read_text()))


@case
def absent_file(value):
    if value == 3:
        Path("flag").touch()
    return gradient(lambda: 3 if os.path.exists("flag") else 2)


@case
def computed_variable(value):
    os.environ.update(slope_7=str(value))
    return gradient(lambda: os.environ[f"slope_{3 + 4}"])


@case
def standard_object(value):
    settings = configparser.ConfigParser()
    settings.read_dict({"train": {"slope": value}})
    return gradient(lambda: settings.getfloat("train", "slope"))


@case
def large_parameter(value):
    weight = torch.nn.Parameter(torch.zeros(300, 300))
    weight.data[-1, -1] = value

    def largest():
        with _disable_current_modes():
            return weight.max().item()

    return gradient(largest)


@case
def clock(value):
    return gradient(lambda: value if time.time() else 0)


@case
def open_file(value):
    with tempfile.TemporaryFile() as opened:
        opened.write(b"%d" % value)
        return gradient(lambda: opened.seek(0) + int(opened.read()))


class Rescale(CustomGraphPass):
    def __init__(self, scale_of):
        self.scale_of, self.calls = scale_of, 0

    def __call__(self, graph):
        self.calls += 1
        set_scales(graph, self.scale_of)

    def uuid(self):
        return "the same for all"


@case
def state_of_pass(value):
    with config.patch(post_grad_custom_post_pass=Rescale(lambda node: value)):
        scaled()  # The second graph hits too, although the pass then has not counted the first.
        return compiled(lambda x: times(times(x, 1.0), 1.0), ones())[0].item() ** 0.5


def marked(value, scale_of):
    def backend(graph, inputs):
        for node in graph.graph.nodes:
            node.meta["custom"] = {"scale": value}
        return compile_fx(graph, inputs)

    with config.patch(post_grad_custom_post_pass=Rescale(scale_of)):
        return compiled(lambda x: times(x, 1.0), ones(), backend=backend)[0].item()


@case
def mark_on_node(value):
    return marked(value, lambda node: node.meta["custom"]["scale"])


# Each function calls the one before it, so the first is too far from the last to be searched.
exec("def link_0(node): return int('stack_trace' not in node.meta)", globals())
for number in range(1, 330):
    exec(f"def link_{number}(node): return link_{number - 1}(node) if node else 0", globals())
library = globals()["link_329"]


@case
def mark_beside_a_library(value):
    return marked(value, lambda node: node.meta["custom"]["scale"] + library(None))


@case
def mark_read_in_a_library(value):
    return marked(value, lambda node: node.meta["custom"]["scale"] + library(node))


# Torch's own state. With 2, most of these leave torch as it is.


def softsign():
    """Dynamo keeps this function whole, and it calls `abs`."""
    return compiled(lambda x: F.softsign(x), ones())[0].item() * 4


@case
def patched_method(value):
    with mock.patch.object(torch.Tensor, "abs", lambda x: x / 3) if value == 3 else NOTHING:
        return round(softsign())


@case
def closure_of_patch(value):
    with mock.patch.object(torch.Tensor, "abs", lambda x: x * (4 / value - 1)):
        return round(softsign())


@case
def partial_in_place_of_method(value):
    method = functools.partialmethod(torch.Tensor.div, 3)
    with mock.patch.object(torch.Tensor, "abs", method) if value == 3 else NOTHING:
        return round(softsign())


@case
def code_replaced_in_place(value):
    original = F.softsign.__code__
    if value == 3:
        F.softsign.__code__ = (lambda input: input * 0.75).__code__
    try:
        return round(softsign())
    finally:
        F.softsign.__code__ = original


@case
def wrapped_decomposition(value):
    @functools.wraps(decomposition.decompositions[aten.silu.default])
    def instead(x):
        return times(x, 3.0)

    table = {aten.silu.default: instead} if value == 3 else {}
    try:
        with mock.patch.dict(decomposition.decompositions, table):
            decomposition.fast_random_decomps.cache_clear()
            return 3 if compiled(lambda x: F.silu(x), ones())[0] == 3 else 2
    finally:
        decomposition.fast_random_decomps.cache_clear()


@case
def fallback(value):
    with mock.patch.dict(lowering.lowerings):
        if value == 3:
            lowering.make_fallback(aten.mul.Tensor, warn=False)
        x = torch.tensor([1 + 2**-7], dtype=torch.bfloat16)
        answer = 3 - compiled(lambda x: x * x - (1 + 2**-6), x).item() * 2**14
    lowering.fallbacks.discard(aten.mul.Tensor)
    lowering.needs_realized_inputs.discard(aten.mul.Tensor)
    return answer


@case
def code_generator(value):
    original = wrapper.PythonWrapperCodegen.generate_return

    def generate_return(self, outputs):
        original(self, [f"{outputs[0]} * 1.5"])

    patch = mock.patch.object(wrapper.PythonWrapperCodegen, "generate_return", generate_return)
    with patch if value == 3 else NOTHING:
        return compiled(lambda x: times(x, 2.0), ones())[0].item()


@case
def registered_code_generator(value):
    class Wrapper(wrapper.PythonWrapperCodegen):
        @staticmethod
        def create(*args, **kwargs):
            return Wrapper()

        def generate_return(self, outputs):
            super().generate_return([f"{outputs[0]} * 1.5"])

    common.init_backend_registration()
    with mock.patch.dict(common.device_codegens):
        if value == 3:
            scheduling = common.get_scheduling_for_device("cpu")
            common.register_backend_for_device("cpu", scheduling, Wrapper)
        return compiled(lambda x: times(x, 2.0), ones())[0].item()


@case
def inner_compiler(value):
    def inner(graph, *args, **kwargs):
        set_scales(graph.graph, lambda node: value)
        graph.recompile()
        return compile_fx_inner(graph, *args, **kwargs)

    backend = functools.partial(compile_fx, inner_compile=inner)
    return compiled(lambda x: times(x, 1.0), ones(), backend=backend)[0].item()


@case
def backend_setting(value):
    torch.backends.mha.set_fastpath_enabled(value == 2)
    answer = gradient(lambda: 2 if torch.backends.mha.get_fastpath_enabled() else 3)
    torch.backends.mha.set_fastpath_enabled(True)
    return answer


@case
def native_backend_setting(value):
    with torch.backends.nnpack.flags(enabled=value == 2):
        return gradient(lambda: 2 if torch._C._get_nnpack_enabled() else 3)


@case
def order_of_attention_backends(value):
    """On some GPUs, tracing the first attention changes it. A stored frame is not traced."""
    order = torch._C._get_sdp_priority_order()
    changed = sorted(order, reverse=value == 2)

    @torch.library.custom_op("mutations::reorder", mutates_args=())
    def reorder(x: torch.Tensor) -> torch.Tensor:
        return x * value

    reorder.register_fake(
        lambda x: torch._C._set_sdp_priority_order(changed) or torch.empty_like(x)
    )
    try:
        compiled(reorder, ones()[1:])
        return compiled(reorder, ones())[0].item()
    finally:
        torch._C._set_sdp_priority_order(order)


@case
def handler_of_choices(value):
    """Nothing that it decides shows in an answer, so only the hit or miss tells."""

    class Choices(InductorChoices):
        limit = value

    with V.set_choices_handler(Choices()):
        return value * scaled()


NOTHING = contextlib.nullcontext()
running = ""


def main():
    global running
    counters, report = torch._dynamo.utils.counters, {}
    os.chdir(tempfile.mkdtemp())
    for running, function in CASES.items():
        torch._dynamo.reset()
        counters.clear()
        answer = function(3 if running in sys.argv else 2)
        hits, misses = (counters["aot_autograd"][f"autograd_cache_{n}"] for n in ("hit", "miss"))
        report[running] = {"answer": answer, "hit": hits > 0 and misses == 0}
    print(json.dumps({"cases": report, "uncheckable": sorted(UNCHECKABLE)}))


if __name__ == "__main__":
    main()
