"""Many small graphs, each of which gets its answer from the user's code in another way.

The tests edit a copy of this folder: every 30.0 becomes 3.0, and so must every answer. No graph has
a kernel of its own, so that no C++ is compiled.
"""

import functools
import json
import os
import types

import constants
import helpers
import torch
from torch._inductor import config, decomposition, lowering
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.utils.checkpoint import checkpoint

library = torch.library.Library("edits", "FRAGMENT")
settings = types.SimpleNamespace(slope=30.0, learning_rate=0.1)
backward_calls = []
os.environ["EDITS_SLOPE"] = "30.0"


@torch.library.custom_op("edits::times", mutates_args=())
def times(x: torch.Tensor, k: float) -> torch.Tensor:
    return x * k


times.register_fake(lambda x, k: torch.empty_like(x))


def new_op(name):
    op = torch.library.custom_op(f"edits::{name}", mutates_args=(), schema="(Tensor x) -> Tensor")(
        lambda x: x.clone()
    )
    op.register_fake(torch.empty_like)
    return op


def value_of(function):
    torch._dynamo.reset()
    return torch.compile(lambda t: function(t), fullgraph=True)(torch.ones(2))[0].item()


def gradient_of(function):
    torch._dynamo.reset()
    x = torch.ones(2, requires_grad=True)
    torch.compile(lambda t: function(t), fullgraph=True)(x).backward(torch.ones(2))
    return x.grad[0].item()


def backward(formula):
    op = new_op(formula.__name__)
    op.register_autograd(formula)
    return formula.__name__, lambda: gradient_of(op)


def literal(ctx, grad):
    backward_calls.append("changing its own state must not make it miss")
    return times(grad, 30.0)


def helper_in_another_module(ctx, grad):
    return times(grad, helpers.slope())


def attribute_of_settings(ctx, grad):
    return times(grad, settings.slope)


def method(ctx, grad):
    return times(grad, helpers.SCHEDULE.slope())


@functools.cache
def memoized_slope():
    return constants.MEMOIZED


def memoized(ctx, grad):
    return times(grad, memoized_slope())


def imported_late(ctx, grad):
    from late import slope

    return times(grad, slope())


def environment_variable(ctx, grad):
    return times(grad, float(os.environ["EDITS_SLOPE"]))


def registered_by_hand():
    library.define("by_hand(Tensor x) -> Tensor")
    library.impl("by_hand", torch.clone, "CPU")
    torch.library.register_fake("edits::by_hand", torch.empty_like, lib=library)
    torch.library.register_autograd("edits::by_hand", lambda _, g: times(g, 30.0), lib=library)
    return gradient_of(torch.ops.edits.by_hand)


def composite_kernel():
    library.define("composite(Tensor x) -> Tensor")
    library.impl("composite", lambda x: times(x, 30.0), "CompositeImplicitAutograd")
    return value_of(torch.ops.edits.composite)


def fake():
    @torch.library.custom_op("edits::spread", mutates_args=())
    def spread(x: torch.Tensor) -> torch.Tensor:
        return x.new_full((int(30.0),), 30.0)

    spread.register_fake(lambda x: x.new_empty(int(30.0)))
    return value_of(spread)


def schema():
    library.define("by_default(Tensor x, float k=30.0) -> Tensor")
    library.impl("by_default", lambda x, k=30.0: x * k, "CPU")
    library.impl("by_default", lambda x, k=None: torch.empty_like(x), "Meta")
    return value_of(torch.ops.edits.by_default)


@torch.compiler.allow_in_graph
def opaque(x):
    return times(x, constants.OPAQUE)


def allowed_in_graph():
    """Torch caches nothing that calls such a function, unless the call is in a subgraph."""
    return gradient_of(lambda x: checkpoint(opaque, x, use_reentrant=False))


class Scaled(torch.Tensor):
    """A subclass that scales what its operators return."""

    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape)

    def __init__(self, inner):
        self.inner = inner

    def __repr__(self):
        return "Scaled"

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, context, size, stride):
        return Scaled(tensors["inner"])

    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        inner = args[0].inner
        return Scaled(times(inner, constants.SCALED) if op is torch.ops.aten.neg.default else inner)


def tensor_subclass():
    return torch.compile(lambda t: -t, fullgraph=True)(Scaled(torch.ones(2))).inner[0].item()


def custom_decomposition():
    op = new_op("decomposed")
    decomposition.register_decomposition([op._opoverload])(lambda x: times(x, 30.0))
    decomposition.fast_random_decomps.cache_clear()
    return value_of(op)


def custom_lowering():
    op = new_op("lowered")

    @lowering.register_lowering(op._opoverload)
    def lower(x):
        return lowering.fallback_handler(torch.ops.edits.times.default, False)(x, 30.0)

    return value_of(op)


class Rescale(CustomGraphPass):
    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.edits.times.default):
            node.update_arg(1, constants.RESCALED)

    def uuid(self):
        return "forgotten in the edit"


def custom_pass():
    with config.patch(post_grad_custom_post_pass=Rescale()):
        return value_of(lambda x: times(x, 1.0))


def main():
    times.register_autograd(
        lambda ctx, grad: (times(grad, ctx.k), None),
        setup_context=lambda ctx, inputs, output: setattr(ctx, "k", inputs[1]),
    )
    memoized_slope()
    formulas = [literal, helper_in_another_module, attribute_of_settings, method, memoized]
    cases = dict(map(backward, [*formulas, imported_late, environment_variable]))
    others = [registered_by_hand, composite_kernel, fake, schema, allowed_in_graph, tensor_subclass]
    cases |= {f.__name__: f for f in [*others, custom_decomposition, custom_lowering, custom_pass]}

    counters, report = torch._dynamo.utils.counters, {}
    for name, case in cases.items():
        counters.clear()
        answer = case()
        hits, misses = (counters["aot_autograd"][f"autograd_cache_{n}"] for n in ("hit", "miss"))
        report[name] = {"answer": answer, "hit": hits > 0 and misses == 0}
    print(json.dumps(report))


if __name__ == "__main__":
    main()
