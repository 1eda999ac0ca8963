"""Lets AOTAutograd's cache hold the pieces into which DDP's optimizer splits a graph.

The optimizer compiles one bucket, calls the result on fake tensors, and compiles the next bucket
for the outputs. That first call must return fakes with Inductor's strides, which a stored entry
knows nothing of, so torch bypasses the cache. Here the entry carries their layouts.
"""

import copy
import dataclasses
import gc
from typing import Any

import torch

from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools.torch import internals
from kerncache._tools.torch.graphs.bypasses import count_bypass
from kerncache._tools.torch.graphs.kinds import AOT
from kerncache._tools.torch.internals import DDP

# An entry that was made outside the optimizer has no layouts, so it must have another key.
_KEY_SUFFIX = "_bucket"
_NAMES_OF_COMPILE = ("backend_id", "dynamo_compile_id")
# On the entry's metadata. It holds only builtins and torch's types, so stock PyTorch can load it.
_OUTPUTS = "_kerncache_first_outputs"


@dataclasses.dataclass
class BucketChain:
    """The step in which one model's buckets are compiled, or loaded for a stored frame."""

    # Whether a bucket has hit, which shows that the backend uses AOTAutograd.
    has_hit: bool = False
    # The graphs that have hit, by kind and key. A model's layers repeat.
    fetched: dict[tuple[object, str], bytes] = dataclasses.field(default_factory=dict)


def _bucket_context() -> Any:
    """Torch's TracingContext, while it compiles a bucket that may be cached."""
    tracing = internals.guards_base.TracingContext.try_get()
    return tracing if tracing and tracing.fakify_first_call and AOT.enabled() else None


@DDP.wraps("run_node")
def _run_bucket(original: Function, self: Any, n: Any) -> Any:
    """The optimizer ends a bucket's context in the destructor of a local variable.

    The exception of a failed load keeps that frame in a cycle. Collected later, it would end the
    context of another bucket, which would then run its real code on fake tensors.
    """
    with context.open(BucketChain, vars(self).setdefault("_kerncache_chain", BucketChain())):
        result = original(self, n)
    if _bucket_context():
        gc.collect()
    return result


@DDP.wraps("autograd_cache_key")
def _name(original: Function, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (tracing := _bucket_context()):
        return original(graph, *args, **kwargs)
    # The optimizer copies the names of this compile onto a bucket's subgraphs, where they would
    # enter the key.
    metadata = [(each, each.meta) for each in graph.modules() if hasattr(each, "meta")]
    tracing.fakify_first_call = False
    try:
        for module, meta in metadata:
            module.meta = {k: v for k, v in meta.items() if k not in _NAMES_OF_COMPILE}
        key, debug_lines = original(graph, *args, **kwargs)
    finally:
        tracing.fakify_first_call = True
        for module, meta in metadata:
            module.meta = meta
    return key + _KEY_SUFFIX, debug_lines


@DDP.wraps("post_compile")
def _note_outputs(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(self, *args, **kwargs)
    if self.needs_post_compile and AOT.enabled():
        # Torch has just given them Inductor's strides.
        setattr(kwargs["runtime_metadata"], _OUTPUTS, _describe(self.out_metas))
    return result


@DDP.wraps("save")
def _save(original: Function, key: str, entry: Any, *args: Any, **kwargs: Any) -> Any:
    metadata = entry.runtime_metadata
    # A compile returns its fakes from outside the wrappers for these, and a hit could not.
    wrapped = entry.maybe_subclass_meta or metadata.tokens or metadata.is_rng_op_functionalized
    if key.endswith(_KEY_SUFFIX) and (wrapped or getattr(metadata, _OUTPUTS, None) is None):
        return count_bypass(
            AOT, "a bucket of DDP has tensor subclasses, side effects or sizes that depend on data"
        )
    return original(key, entry, *args, **kwargs)


@DDP.wraps("wrap_post_compile", may_raise=True)
def _load(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """If this raises, torch compiles the bucket."""
    if not (tracing := _bucket_context()):
        return original(self, *args, **kwargs)
    entry = copy.copy(self)
    entry.compiled_fw = copy.copy(self.compiled_fw)
    post_compile = entry.compiled_fw.post_compile

    def post_compile_with_fakes(*args: Any, **kwargs: Any) -> Function:
        outputs = _rebuild(getattr(self.runtime_metadata, _OUTPUTS), tracing.fake_mode)
        return _FakeAtFirst(post_compile(*args, **kwargs), outputs, tracing)

    entry.compiled_fw.post_compile = post_compile_with_fakes
    compiled = original(entry, *args, **kwargs)
    tracing.fw_metadata = self.runtime_metadata
    if chain := context.get(BucketChain):
        chain.has_hit = True
    return compiled


@DDP.wraps("deepcopy_to_fake_tensor")
def _copy_bucket(original: Function, obj: Any, fake_mode: Any) -> Any:
    """The optimizer copies each bucket, slowly, to call if the backend does not use AOTAutograd.

    The bucket itself would serve, unless it has one output, which compiling puts into a tuple.
    """
    chain = context.get(BucketChain)
    is_bucket = chain and chain.has_hit and isinstance(obj, torch.fx.GraphModule)
    if is_bucket and isinstance(obj.graph.output_node().args[0], tuple):
        return obj
    return original(obj, fake_mode)


@DDP.wraps("load_by_key_path")
def _load_module(
    original: Function,
    cls: Any,
    key: str,
    path: str,
    linemap: Any = None,
    attrs: Any = None,
    **kw: Any,
) -> Any:
    """Lets buckets with equal graphs, as of equal layers, share one module and its kernels.

    Torch does that for a module without constants, but only if they are None and not empty. CUDA
    graphs and wrappers of partitions are kept in the module, so then each bucket needs its own.
    """
    in_chain = context.get(BucketChain) and AOT.enabled()
    if in_chain and not attrs and not internals.inductor_config.triton.cudagraphs:
        module = original(cls, key, path, linemap, None, **kw)
        runner = getattr(module, "runner", None)
        if not getattr(runner, "partitions", None):
            if runner:  # Each graph takes the module's runner, and empties it when it is deleted.
                module.runner = type(runner)(partitions=[])
            return module
    return original(cls, key, path, linemap, attrs, **kw)


@dataclasses.dataclass(eq=False)
class _FakeAtFirst:
    """A bucket's forward, whose first call returns the fake outputs."""

    forward: Function
    outputs: list[Any] | None
    tracing: Any
    _boxed_call = True

    def __call__(self, arguments: list[Any]) -> Any:
        if self.outputs is None:
            return self.forward(arguments)
        # The optimizer has just listed this bucket's metadata for a later compile of its backward.
        # Each such compile takes the last on the list, and this bucket will have none.
        if buckets := self.tracing.ddp_optimizer_ctx:
            buckets.metadata_per_bucket.pop()
            buckets.curr_bucket -= 1
        outputs, self.outputs, self.tracing = self.outputs, None, None
        return outputs


def _describe(outputs: list[Any]) -> list[Any] | None:
    """Returns None if an output cannot be made again from the graph's inputs alone."""
    described: list[Any] = []
    first_use: dict[object, int] = {}
    for index, output in enumerate(outputs):
        if not isinstance(output, torch.Tensor | torch.SymInt | int | None):
            return None
        if output is not None and internals.symbolic_shapes.has_free_unbacked_symbols(output):
            return None
        if not isinstance(output, torch.Tensor):
            described.append(_expression(output))
        elif output.layout != torch.strided:
            return None
        else:
            storage = output.untyped_storage()
            described.append(
                {
                    "same_as": first_use.setdefault(id(output), index),
                    "storage": first_use.setdefault((storage._cdata, output.dtype), index),
                    "storage_size": _expression(storage.nbytes() // output.element_size()),
                    "offset": _expression(output.storage_offset()),
                    "size": list(map(_expression, output.size())),
                    "stride": list(map(_expression, output.stride())),
                    "dtype": output.dtype,
                    "device": output.device,
                }
            )
    return described


def _expression(size: Any) -> int | str | None:
    if size is None or isinstance(size, int):
        return size
    # A real tensor that tracing made, such as a generator's state, has symbols that a hit lacks.
    sources = [size.node.shape_env.var_to_sources.get(each) for each in size.node.expr.free_symbols]
    if all("__meta_utils_unknown_tensor" in repr(each and each[0]) for each in sources):
        return int(size.node.hint)
    return str(internals.symbolic_shapes.SymExprPrinter().doprint(size.node.expr))


def _rebuild(described: list[Any], fake_mode: Any) -> list[Any]:
    def value(expression: int | str | None) -> Any:
        is_symbolic = isinstance(expression, str)
        return fake_mode.shape_env.deserialize_symexpr(expression) if is_symbolic else expression

    outputs: list[Any] = []
    storages: dict[int, Any] = {}
    with fake_mode, fake_mode.shape_env.suppress_guards(), torch.no_grad():
        for index, each in enumerate(described):
            if not isinstance(each, dict):
                outputs.append(value(each))
            elif each["same_as"] != index:
                outputs.append(outputs[each["same_as"]])
            else:
                if each["storage"] == index:
                    size = value(each["storage_size"])
                    storages[index] = torch.empty(size, dtype=each["dtype"], device=each["device"])
                layout = list(map(value, each["size"])), list(map(value, each["stride"]))
                view = storages[each["storage"]].as_strided(*layout, value(each["offset"]))
                outputs.append(view.detach())
    return outputs
