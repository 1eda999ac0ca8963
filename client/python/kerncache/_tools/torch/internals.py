"""Every private name of torch that kerncache wraps, calls or reads, and the releases that have it.

Each hook has the table of one feature. An entry is one of:

    "Class.method"                a name in the module
    "Class: field attribute"      and attributes that the class or its instances have
    "function: parameter key"     and parameters, attributes or strings that the function mentions
    "name (2.10-)"                only from torch 2.10 on; likewise (-2.9) and (2.9-2.12)

`python -m kerncache` checks all of them. A job checks a hook's at its first use, and while one does
not fit, the kinds that need the hook neither store nor serve.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from kerncache._hooks.names import Module, release
from kerncache._hooks.wrapping import Hook

torch = Module("torch")
C = Module("torch._C")
artifacts = Module("torch.compiler._cache")
compiler_config = Module("torch.compiler.config")
cuda = Module("torch.cuda")
custom_ops = Module("torch._library.custom_ops")
fake_tensor = Module("torch._subclasses.fake_tensor")
dtensor = Module("torch.distributed.tensor")
dtensor_spec = Module("torch.distributed.tensor._dtensor_spec")
filelock = Module("torch.utils._filelock")
guards_base = Module("torch._guards")
logging = Module("torch._logging._internal")
nn_module = Module("torch.nn.modules.module")
prims_common = Module("torch._prims_common")
python_native = Module("torch.backends.python_native")
pytree = Module("torch.utils._pytree")
shapes_config = Module("torch.fx.experimental._config")
simple_registry = Module("torch._library.simple_registry")
symbolic_shapes = Module("torch.fx.experimental.symbolic_shapes")
triton_wrap = Module("torch._higher_order_ops.triton_kernel_wrap")

autocast_mode = Module("torch.amp.autocast_mode")
autograd_cache = Module("torch._functorch._aot_autograd.autograd_cache")
autograd_config = Module("torch._functorch.config")
autograd_logging = Module("torch._functorch._aot_autograd.logging_utils")
autograd_utils = Module("torch._functorch._aot_autograd.utils")
_AOT_AUTOGRAD = "torch._functorch.aot_autograd"
_AOT_RESULT = "torch._functorch._aot_autograd.aot_autograd_result"
_AOT_WRAPPERS = "torch._functorch._aot_autograd.runtime_wrappers"
_AOT_SCHEMAS = "torch._functorch._aot_autograd.schemas"

inductor = Module("torch._inductor")
inductor_config = Module("torch._inductor.config")
inductor_utils = Module("torch._inductor.utils")
cache_dirs = Module("torch._inductor.runtime.cache_dir_utils")
codecache = Module("torch._inductor.codecache")
comms_config = Module("torch._inductor.config_comms")
compile_fx = Module("torch._inductor.compile_fx")
compile_tasks = Module("torch._inductor.runtime.compile_tasks")
cpp_builder = Module("torch._inductor.cpp_builder")
cpu_vec_isa = Module("torch._inductor.cpu_vec_isa")
cudagraph_utils = Module("torch._inductor.cudagraph_utils")
decomposition = Module("torch._inductor.decomposition")
fx_passes = Module("torch._inductor.fx_passes")
inductor_graph = Module("torch._inductor.graph")
lowering = Module("torch._inductor.lowering")
mm_kernel = Module("torch._inductor.kernel.mm")
pattern_matcher = Module("torch._inductor.pattern_matcher")
remote_cache = Module("torch._inductor.remote_cache")
subproc_pool = Module("torch._inductor.compile_worker.subproc_pool")
triton_helpers = Module("torch._inductor.runtime.triton_helpers")
virtualized = Module("torch._inductor.virtualized")
worker_utils = Module("torch._inductor.compile_worker.utils")
_AUTOTUNE_CACHE = "torch._inductor.runtime.autotune_cache"
_HEURISTICS = "torch._inductor.runtime.triton_heuristics"
_SELECT_ALGORITHM = "torch._inductor.select_algorithm"

dynamo_config = Module("torch._dynamo.config")
dynamo_distributed = Module("torch._dynamo.distributed")
dynamo_guards = Module("torch._dynamo.guards")
dynamo_source = Module("torch._dynamo.source")
dynamo_types = Module("torch._dynamo.types")
dynamo_utils = Module("torch._dynamo.utils")
bytecode = Module("torch._dynamo.bytecode_transformation")
cache_size = Module("torch._dynamo.cache_size")
callback = Module("torch._dynamo.callback")
compiled_autograd = Module("torch._dynamo.compiled_autograd")
convert_frame = Module("torch._dynamo.convert_frame")
ddp_backend = Module("torch._dynamo.backends.distributed")
decorators = Module("torch._dynamo.decorators")
eval_frame = Module("torch._dynamo.eval_frame")
exc = Module("torch._dynamo.exc")
optimizer_variable = Module("torch._dynamo.variables.optimizer")
output_graph = Module("torch._dynamo.output_graph")
pgo = Module("torch._dynamo.pgo")
resume_execution = Module("torch._dynamo.resume_execution")
trace_rules = Module("torch._dynamo.trace_rules")


# What differs by release.


def _is_before(first: str) -> bool:
    return release(torch.__version__) < release(first)


def _unless_cuda() -> str:
    return "" if torch.version.cuda else "torch built for CUDA"


def fp32_precision(backend: str, operation: str) -> str:
    """As `torch.backends.BACKEND.OPERATION.fp32_precision`, which came with torch 2.9."""
    settings = getattr(torch.backends, backend)
    if hasattr(torch.backends, "fp32_precision"):
        return str(getattr(settings, operation).fp32_precision)
    if (backend, operation) == ("mkldnn", "matmul"):
        return str(torch.get_float32_matmul_precision())
    return "tf32" if getattr(settings, operation, settings).allow_tf32 else "ieee"


def source_name(source: Any) -> str:
    """The expression that one of Dynamo's sources stands for. A method before torch 2.10."""
    return str(source.name() if callable(source.name) else source.name)


def source_value(source: Any, scope: Any, helpers: Any, values: dict[Any, Any]) -> Any:
    """As `Source.get_value`, which came with torch 2.10. `values` gets the bases' values too."""
    if hasattr(source, "get_value"):
        return source.get_value(scope, helpers, values)
    if source not in values:
        text = source.name()
        if base := getattr(source, "base", None):
            helpers["base"] = source_value(base, scope, helpers, values)
            text = text.replace(base.name(), "base", 1)
        values[source] = eval(text, scope, helpers)
    return values[source]


def innermost_backend(backend: Any) -> Any:
    """What Dynamo's wrappers hold. They have used this attribute since torch 2.9."""
    name = "_torchdynamo_orig_callable" if _is_before("2.9") else "_torchdynamo_orig_backend"
    while hasattr(backend, name):
        backend = getattr(backend, name)
    return backend


def guards_output(fields: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns what CheckFunctionManager takes for a trace, and how to have it load shape guards."""
    cls = output_graph.OutputGraphGuardsState
    output = state = cls(**{k: v for k, v in fields.items() if k in cls.__dataclass_fields__})
    if common := output_graph.optional("OutputGraphCommon"):
        output = common(state)
    vars(output).update(fields)
    return output, {"guards_serialization_mode": "load"} if _is_before("2.9") else {}


def global_state() -> object:
    """What Dynamo's guard on torch's global state compares. It says so from torch 2.9 on."""
    if not _is_before("2.9"):
        return convert_frame.GlobalStateGuard().__getstate__()
    matmul, devices = torch.backends.cuda.matmul, ("cpu", "cuda")
    return [
        [torch.is_grad_enabled(), torch.get_num_threads(), torch.get_default_dtype()],
        [C._is_torch_function_enabled(), C._is_torch_function_all_disabled()],
        [torch.get_deterministic_debug_mode(), matmul.allow_tf32],
        matmul.allow_fp16_reduced_precision_reduction,
        matmul.allow_bf16_reduced_precision_reduction,
        [(torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in devices],
        torch.is_autocast_cache_enabled(),
    ]


@contextlib.contextmanager
def building_guards() -> Iterator[None]:
    """Keeps modes from seeing how guards read tensors, except where guards would then expect that.

    Before torch 2.10, guards also count parameters for a compile's metrics, and raise outside one.
    """
    with (
        contextlib.nullcontext() if _is_before("2.9") else C.DisableTorchFunction(),
        dynamo_config.patch({"log_compilation_metrics": False} if _is_before("2.10") else {}),
    ):
        yield


def saving_guards() -> tuple[str, object]:
    """With this attribute and value, a GuardBuilder leaves its shape guards with its manager."""
    return ("serialization_mode", "save") if _is_before("2.9") else ("save_guards", True)


def log_recompile(entries: Any, frame: Any, backend: Any) -> None:
    more = () if _is_before("2.10") else (eval_frame.innermost_fn(backend),)
    dynamo_guards.get_and_maybe_log_recompilation_reasons(entries, frame, *more)


# What every kind needs, once a job has imported that part of torch.

SWITCHES = Hook(
    "torch's switches",
    once=inductor,
    uses={
        compiler_config: ["force_disable_caches (2.9-)"],
        inductor_config: ["force_disable_caches", "autotune_local_cache", "autotune_remote_cache"],
        cache_dirs: ["cache_dir"],
    },
)
FRESH_CACHES = Hook("fresh_cache()", once=inductor, wraps={inductor_utils: ["fresh_cache"]})
COMPILES = Hook(
    "the start of a compile",
    once=compile_fx,
    wraps={compile_fx: ["compile_fx", "_compile_fx_inner"]},
    uses={compile_tasks: ["_set_triton_ptxas_path"], subproc_pool: ["SubprocPool"]},
)
SUBPROCESSES = Hook(
    "compile subprocesses",
    once=subproc_pool,
    wraps={subproc_pool: ["SubprocPool.submit"]},
    uses={inductor_config: ["compile_threads"], worker_utils: ["in_toplevel_process"]},
)
BASIC = (SWITCHES, FRESH_CACHES, COMPILES, SUBPROCESSES)

# What only saves time.

TRACING = Hook(
    "fewer collections",
    once=convert_frame,
    wraps={convert_frame: ["_compile"]},
    uses={dynamo_config: ["gc_gen2_threshold_during_compile (2.16-)"]},
)
POOL = Hook(
    "a late compile pool",
    lacks=lambda: "torch 2.9" if _is_before("2.9") else "",  # Before that, an import starts it.
    once=compile_fx,
    needs=[COMPILES],
    wraps={
        compile_fx: ["compile_fx", "fx_codegen_and_compile"],
        "torch._inductor.async_compile": ["AsyncCompile.use_process_pool", "AsyncCompile.wakeup"],
    },
    uses={
        "torch._inductor.async_compile": ["AsyncCompile._ready_future"],
        inductor_config: ["worker_start_method"],
    },
)
POOL_SERVER = Hook(
    "a quick end of the pool", once=subproc_pool, wraps={subproc_pool: ["SubprocMain.main"]}
)
CONFIGS_IN_THREADS = Hook(
    "configs compiled in threads",
    lacks=lambda: "torch 2.9" if _is_before("2.9") else "",  # Its Triton compiles in threads too.
    wraps={_HEURISTICS: ["CachingAutotuner._precompile_worker"]},
    uses={
        _HEURISTICS: [
            "CachingAutotuner: compile_results configs device_props",
            "CachingAutotuner._precompile_config",
        ],
        triton_helpers: ["set_driver_to_gpu"],
    },
)
SOURCE_KEY = Hook("torch's digest", uses={codecache: ["torch_key.set"]})

# What only tells where the time went.

FRAME_SPANS = Hook(
    "times of tracing",
    once=convert_frame,
    wraps={convert_frame: ["_compile: code locals compile_id"]},
)
GRAPH_SPANS = Hook(
    "times of compiles",
    once=compile_fx,
    wraps={compile_fx: ["compile_fx", "_compile_fx_inner"]},
    uses={guards_base: ["CompileContext.current_compile_id"]},
)

# Graphs.

OPERATORS = Hook(
    "overridden operators",
    wraps={"torch.library": ["Library.impl"], "torch._ops": ["OperatorBase.py_impl"]},
    uses={
        "torch.library": ["Library: ns dispatch_key m"],
        "torch._ops": ["OperatorBase: functorch_table py_kernels python_key_table"],
    },
)

PATCHES = Hook(
    "patches to torch",
    needs=[OPERATORS],
    wraps={compile_fx: ["compile_fx: inner_compile"]},
    uses={
        C: [
            "_dynamo.guards.dict_version",
            "_dynamo.eval_frame.set_code_exec_strategy",
            "_dynamo.eval_frame._FrameAction",
            "_dynamo.eval_frame._FrameExecStrategy",
        ],
        lowering: ["fallbacks"],
    },
)

SECRETS = Hook(
    "variables in graphs",
    wraps={"torch._dynamo.debug_utils": ["generate_env_vars_string"]},
    uses={dynamo_config: ["repro_after"], inductor_config: ["trace.enabled"]},
)

COLLECTIVES = Hook(
    "collectives in compiles",
    wraps={
        codecache: ["FxGraphCache._check_can_cache"],
        _SELECT_ALGORITHM: ["AlgorithmSelectorCache.do_autotuning: is_collective (2.10-)"],
    },
    uses={
        autograd_config: [
            "_broadcast_rank0_decision (-2.8)",
            "_sync_decision_cross_ranks (2.9-)",
            "_sync_cache_decision_cross_ranks (2.15-)",
        ],
        codecache: ["BypassFxGraphCache"],
        comms_config: ["runtime_estimations_align_across_all_distributed_ranks (2.9-)"],
        inductor_config: [
            "reorder_for_compute_comm_overlap",
            "distributed_max_autotune_gemm (2.10-)",
            "aten_distributed_optimizations.enable_overlap_scheduling (2.10-)",
            "aten_distributed_optimizations.spmd_check (2.12-)",
        ],
    },
)

SHARDING = Hook(
    "facts of DTensors",
    once=dtensor,
    uses={
        dtensor: ["DTensor._op_dispatcher.sharding_propagator", "DTensor: _spec", "DeviceMesh"],
        dtensor_spec: ["DTensorSpec: mesh _hash"],
        "torch._library.fake_class_registry": ["FakeScriptObject.__init__: real_obj"],
        "torch.distributed.device_mesh": ["DeviceMesh: _dim_group_names _hash"],
    },
)

GRAPH_FACTS = Hook(
    "facts of graphs",
    needs=[PATCHES, SHARDING],
    uses={
        C: [
            "_DisableFuncTorch",
            "_get_sm_carveout_experimental",
            "TensorBase._base",
            "DisableTorchFunction",
            "_DisableTorchDispatch",
            "_dispatch_dump",
            "_get_sdp_priority_order",
            "_has_storage",
            "StorageBase._cdata",
        ],
        codecache: ["FxGraphCache._filter_backed_symints", "FxGraphCache._get_shape_env"],
        cpu_vec_isa: ["pick_vec_isa"],
        custom_ops: [
            "OPDEFS",
            "CustomOpDef: _opoverload _abstract_fn _setup_context_fn _backward_fn _vmap_fn",
            "CustomOpDef: _torch_dispatch_fns",
            "CustomOpDef: _autocast_cpu_dtype _autocast_cuda_dtype (-2.12)",
            "CustomOpDef: _autocast_dtype (2.13-)",
        ],
        compiler_config: ["compile_on_one_rank (2.14-)"],
        decomposition: ["select_decomp_table"],
        fake_tensor: ["FakeTensor"],
        autograd_config: ["_config"],
        comms_config: ["_config (2.9-)"],
        inductor_config: ["_config"],
        shapes_config: ["_config"],
        inductor_utils: ["parallel_num_threads"],
        fx_passes: ["joint_graph.patterns", "post_grad.pass_patterns"],
        pattern_matcher: ["PatternMatcherPass: patterns"],
        simple_registry: [
            "singleton.find",
            "SimpleOperatorEntry: fake_impl torch_dispatch_rules",
            "SimpleOperatorEntry: effect (2.10-)",
            "GenericTorchDispatchRuleHolder: _data",
        ],
        symbolic_shapes: [
            "statically_known_true",
            "ShapeEnv: evaluate_guards_expression get_pruned_guards produce_guards_expression",
            "ShapeEnv: suppress_guards",
        ],
        virtualized: ["V.choices"],
        triton_wrap: [
            "kernel_side_table.get_kernel",
            "triton_kernel_wrapper_mutation_dense: kernel_idx",
        ],
        "torch._higher_order_ops.wrap": [
            "TagActivationCheckpoint.__call__: _checkpoint_context_fn (-2.8)",
            "tag_activation_checkpoint_impl: _checkpoint_context_fn (2.9-)",
        ],
        "torch._library.fake_impl": ["FakeImplHolder: kernel"],
        "torch._library.utils": ["Kernel: func"],
        "torch.utils._config_module": ["_ConfigEntry: deprecated (2.12-)"],
        "torch._ops": [
            "OpOverload: _schema name overloadpacket py_kernels tags",
            "OpOverloadPacket: _qualified_op_name overloads",
            "_Ops: loaded_libraries",
        ],
    },
)

CLEARING = Hook(
    "emptied caches",
    wraps={autograd_cache: ["AOTAutogradCache.clear"], codecache: ["FxGraphCache.clear"]},
)

FX_GRAPHS = Hook(
    "FX graphs",
    once=compile_fx,
    needs=[*BASIC, CLEARING, COLLECTIVES, GRAPH_FACTS, SECRETS],
    wraps={
        codecache: [
            "FxGraphCache.get_remote_cache",
            "FxGraphCache.load_with_key: evaluate_guards",
            "FxGraphCache.prepare_key",
            "FxGraphCache._save_graph: put data",
            "FxGraphCache._write_to_local_cache",
            "GuardedCache.find_guarded_entry",
            "GuardedCache.iterate_over_candidates",
        ],
        compile_fx: ["_compile_fx_inner: is_backward"],
        inductor_utils: ["should_use_remote_fx_graph_cache"],
    },
    uses={
        autograd_config: ["bundled_autograd_cache"],
        cache_dirs: ["triton_cache_dir"],
        codecache: [
            "get_path",
            "sha256_hash",
            "FxGraphCache._get_tmp_dir_for_key",
            "GuardedCache._record_result (2.11-)",  # With it, a candidate is a triple.
        ],
        exc: ["RestartAnalysis"],
        guards_base: ["CompileContext.current_compile_id"],
        inductor_config: [
            "fx_graph_cache",
            "fx_graph_remote_cache",
            "save_args",
            "trace.enabled",
            "cpp_wrapper",
        ],
        inductor_utils: ["get_donated_idxs"],
        remote_cache: ["RemoteFxGraphCache.backend_override_cls"],
        "torch._inductor.output_code": [
            "CompiledFxGraph: cache_key guards_expr source_code _triton_bundle"
        ],
        "torch._inductor.triton_bundler": [
            "TritonBundle: kernel_artifacts",
            "TritonKernelArtifact: filename payload",
            "TritonKernelArtifacts: artifacts device kernel_hash",
        ],
    },
)

# The method that turns a stored result of AOTAutograd's into a function.
_LOAD_BEFORE_2_10 = "GenericAOTAutogradCacheEntry.wrap_post_compile (-2.9)"
_LOAD = "GenericAOTAutogradResult.wrap_post_compile (2.10-)"
_RESULT = "compiled_fw compiled_bw guards_expr runtime_metadata sanitized_aot_config"
_HALF = "fx_graph_cache_info fx_graph_guard_expr post_compile"

DONATION = Hook(
    "donated buffers",
    wraps={autograd_cache: [_LOAD_BEFORE_2_10], _AOT_RESULT: [_LOAD]},
    uses={
        C: ["_autograd._get_current_graph_task_keep_graph", "_current_graph_task_id"],
        autograd_utils: ["make_boxed_func: _boxed_call"],
        decorators: ["disable"],
        prims_common: ["clone_preserve_strides"],
        _AOT_SCHEMAS: ["ViewAndMutationMeta: bw_donated_idxs"],
    },
)

AOT_GRAPHS = Hook(
    "AOTAutograd's results",
    once=compile_fx,
    needs=[FX_GRAPHS, DONATION],
    wraps={
        autograd_cache: [
            "autograd_cache_key",
            "should_use_remote_autograd_cache",
            "AOTAutogradCache.get_remote_cache",
            "AOTAutogradCache.load (-2.8)",  # It compiles too, where `try_load` only looks.
            "AOTAutogradCache.try_load (2.9-)",
            "AOTAutogradCache.save",
            "AOTAutogradCache._write_to_local_cache",
            _LOAD_BEFORE_2_10,
        ],
        _AOT_AUTOGRAD: ["aot_module_simplified: decompositions"],
        _AOT_RESULT: [_LOAD],
    },
    uses={
        autograd_cache: [
            "FXGraphCacheMiss",
            "AOTAutogradCache._get_tmp_dir_for_key",
            "sanitize_gm_for_cache (-2.8)",
            "should_bundle_autograd_cache (2.9-)",
            f"GenericAOTAutogradCacheEntry: {_RESULT} (-2.9)",
            f"FxGraphCacheLoadable: {_HALF} (-2.9)",
            "CompiledFxGraphLoadable: result (-2.9)",
        ],
        autograd_config: [
            "enable_autograd_cache",
            "enable_remote_autograd_cache",
            "force_non_lazy_backward_lowering (2.10-)",
        ],
        artifacts: ["CacheArtifactManager: _new_cache_artifacts _seen_artifacts"],
        remote_cache: ["RemoteAOTAutogradCache.backend_override_cls"],
        "torch._dynamo.utils": ["GmWrapper: gm"],
        _AOT_RESULT: [
            f"GenericAOTAutogradResult: {_RESULT} (2.10-)",
            f"FxGraphCacheLoadable: {_HALF} (2.10-)",
            "BundledOutputCodeLoadable: result (2.10-)",
        ],
        _AOT_SCHEMAS: [
            "AOTConfig: precompile_backend_id",
            "InputAliasInfo: mutates_data mutates_metadata",
            "ViewAndMutationMeta: input_info",
        ],
    },
)

PIECES = Hook(
    "graphs in a framework's pieces",
    lacks=lambda: "torch 2.9" if _is_before("2.9") else "",
    uses={
        inductor_config: ["custom_partitioner_fn"],
        inductor_graph: ["GraphLowering.compile_to_module"],
    },
)

BYPASSES = Hook(
    "reasons for bypasses",
    needs=[FX_GRAPHS],
    wraps={"torch._utils_internal": ["log_cache_bypass"]},
)

CHECKPOINTING = Hook(
    "checkpointed graphs",
    needs=[FX_GRAPHS],
    wraps={"torch._ops": ["HigherOrderOperator.cacheable"]},
    uses={
        "torch._higher_order_ops.wrap": ["tag_activation_checkpoint"],
        "torch._prims.rng_prims": ["graphsafe_run_with_rng_state"],
    },
)

AUTOCAST = Hook(
    "graphs with autocast",
    needs=[AOT_GRAPHS],
    wraps={autograd_cache: ["check_node_safe (2.12-2.15)"]},
    uses={autocast_mode: ["_enter_autocast (2.12-2.15)", "_exit_autocast (2.12-2.15)"]},
)

DTENSOR_CLOSURES = Hook(
    "closures over meshes",
    needs=[AOT_GRAPHS],
    wraps={autograd_cache: ["autograd_cache_key (-2.11)"]},
    uses={
        "torch._dynamo.variables.tensor": [
            f"TensorVariable.method_{name}: args_as_value kwargs_as_value prim_{name} (-2.11)"
            for name in ("redistribute", "to_local")
        ]
    },
)

DDP = Hook(
    "DDP's buckets",
    lacks=lambda: "torch 2.10" if _is_before("2.10") else "",
    once=ddp_backend,
    needs=[AOT_GRAPHS],
    wraps={
        autograd_cache: ["autograd_cache_key", "AOTAutogradCache.save"],
        codecache: ["PyCodeCache.load_by_key_path"],
        ddp_backend: ["SubmodCompiler.run_node"],
        dynamo_utils: ["deepcopy_to_fake_tensor"],
        _AOT_WRAPPERS: ["FakifiedOutWrapper.post_compile: runtime_metadata needs_post_compile"],
        _AOT_RESULT: [_LOAD],
    },
    uses={
        ddp_backend: [
            "DDPOptimizerContext: curr_bucket metadata_per_bucket",
            "propagate_metadata: meta",
        ],
        fake_tensor: ["FakeTensorMode: shape_env"],
        _AOT_WRAPPERS: ["FakifiedOutWrapper: out_metas"],
        guards_base: [
            "TracingContext: try_get fake_mode fakify_first_call fw_metadata ddp_optimizer_ctx"
        ],
        inductor_config: ["triton.cudagraphs"],
        output_graph: ["OutputGraph.compile_and_call_fx_graph: backend_id dynamo_compile_id"],
        symbolic_shapes: [
            "has_free_unbacked_symbols",
            "ShapeEnv: deserialize_symexpr suppress_guards var_to_sources",
            "SymExprPrinter.doprint",
        ],
        "torch._inductor.output_code": [
            "CompiledFxGraph.__del__: partitions",
            "CompiledFxGraph.after_deserialization: runner",
        ],
        "torch._subclasses.meta_utils": ["MetaConverter.meta_tensor: __meta_utils_unknown_tensor"],
        "torch.fx.experimental.sym_node": ["SymNode: expr hint shape_env"],
        _AOT_RESULT: ["GenericAOTAutogradResult: maybe_subclass_meta"],
        _AOT_SCHEMAS: [
            "ViewAndMutationMeta: tokens",
            "ViewAndMutationMeta: is_rng_op_functionalized",
        ],
    },
)

# Frames, for --skip-tracing.

_HAS_COLUMNS = sys.version_info >= (3, 11)

FRAMES = Hook(
    "frames",
    needs=[AOT_GRAPHS],
    wraps={
        autograd_cache: ["AOTAutogradCache.load (-2.8)", "AOTAutogradCache.try_load (2.9-)"],
        convert_frame: [
            "_compile: code globals locals builtins closure compiler_fn one_graph export hooks",
            "trace_frame (2.9-)",
        ],
        dynamo_guards: ["GuardBuilder.SHAPE_ENV", "install_guard"],
        decorators: ["mark_static_address"],
        eval_frame: ["skip_code"],
        optimizer_variable: [
            "OptimizerVariable.__init__",
            "OptimizerVariable._set_capturable",
            "OptimizerVariable.get_python_args",
        ],
        output_graph: [
            "OutputGraph.__init__",
            "OutputGraph.register_attr_or_module",
        ],
        pgo: ["update_automatic_dynamic"],
        resume_execution: ["ContinueExecutionCache.lookup"],
        "torch._dynamo.symbolic_convert": [
            "InliningInstructionTranslator.__init__",
            "InstructionTranslator.run (-2.8)",
            "InstructionTranslatorBase.import_source (-2.8)",
        ],
        "torch._dynamo.variables.builder": [
            "VariableBuilder.__call__",
            "VariableBuilder.mark_static_input",
        ],
        "torch._dynamo.variables.functions": ["invoke_and_store_as_constant"],
        "torch._dynamo.variables.misc": ["RandomVariable.__init__"],
        "torch._dynamo.variables.torch": ["TorchInGraphFunctionVariable.call_function"],
        _AOT_AUTOGRAD: ["aot_module_simplified"],
    },
    uses={
        C: [
            "_dynamo.eval_frame._FrameAction",
            "_dynamo.eval_frame._FrameExecStrategy: cur_action recursive_action",
            "_dynamo.guards.DICT_VERSION",
            "_dynamo.guards.EQUALS_MATCH",
            "_dynamo.guards.ID_MATCH",
            "_dynamo.guards.NO_TENSOR_ALIASING",
            "_dynamo.guards.TYPE_MATCH",
            "_dynamo.guards.DictGuardManager: get_key_value_managers",
            "_dynamo.guards.GuardManager: get_child_managers get_leaf_guards get_source",
            "_dynamo.guards.LeafGuard: verbose_code_parts",
            "_dynamo.guards.RootGuardManager: get_epilogue_lambda_guards",
            "_is_torch_function_all_disabled (-2.8)",
            "_is_torch_function_enabled (-2.8)",
            "_is_fwd_grad_enabled",
            "_autograd._saved_tensors_hooks_get_disabled_error_message",
            "_functorch.get_inplace_requires_grad_allowed",
            "_functorch.peek_interpreter_stack",
        ],
        autograd_cache: [
            "counters",
            "should_use_local_autograd_cache",
            "AOTAutogradCache.find_guarded_entry",
        ],
        autograd_config: ["unlift_effect_tokens"],
        autograd_utils: ["top_saved_tensors_hooks"],
        artifacts: ["CacheArtifactManager.record_artifact"],
        bytecode: ["COMPILED_FN_PREFIX (2.14-)", *["linetable_311_writer"] * _HAS_COLUMNS],
        cache_size: ["exceeds_recompile_limit", "is_recompilation"],
        callback: ["CallbackTrigger.DYNAMO", "callback_handler.install_callbacks"],
        codecache: ["compiled_fx_graph_hash"],
        compile_fx: ["compile_fx_inner: cudagraphs boxed_forward_device_index"],
        compiled_autograd: ["in_compiled_autograd_region"],
        compiler_config: ["dynamic_sources", "unbacked_sources"],
        convert_frame: [
            "GlobalStateGuard: __getstate__ (2.9-)",
            "ConvertFrameBox: error_on_graph_break (2.9-)",
            "ConvertFrameAssert: _torchdynamo_orig_callable (-2.8)",
            "ConvertFrameAssert: _torchdynamo_orig_backend (2.9-)",
            "initial_global_state",
            "output_codes.add",
            "preserve_global_state",
            "_bytecode_hooks",
            "_compile: cache_entry cache_size frame compile_id package",
            "_compile: convert_frame_box (2.9-)",
            "_compile: cache_entries cache_entries_for_reasons (2.13-)",
        ],
        cudagraph_utils: ["BoxedDeviceIndex"],
        ddp_backend: [
            "DDPOptimizer: backend_compile_fn bucket_bytes_cap first_bucket_cap",
            "SubmodCompiler.compile_submod: submod unwrap_singleton_tuple",
        ],
        decorators: ["disable", "mark_static_address: guard _dynamo_static_input_type"],
        dynamo_config: [
            "assume_static_by_default",
            "log_compilation_metrics (-2.9)",
            "repro_after",
            "verify_correctness",
        ],
        dynamo_distributed: ["get_compile_pg"],
        dynamo_guards: [
            "convert_to_concrete_values",
            "get_and_maybe_log_recompilation_reasons",
            "get_and_maybe_log_recompilation_reasons: backend (2.10-)",
            "_get_closure_vars",
            "CheckFunctionManager: guard_manager id_ref output_graph shape_code_parts",
            "CheckFunctionManager.__init__: shape_code_parts",
            "CheckFunctionManager.__init__: guards_serialization_mode (-2.8)",
            "GuardBuilder: check_fn_manager",
            "GuardBuilder: serialization_mode (-2.8)",
            "GuardBuilder: save_guards (2.9-)",
            "GuardManagerWrapper: check check_verbose root",
            "ShapeCodeParts: python_code_parts",
        ],
        dynamo_source: [
            "GlobalSource: global_name",
            "GlobalWeakRefSource: global_name",
            "LocalSource",
            "is_from_skip_guard_source (2.9-)",
        ],
        dynamo_types: ["ConvertFrameReturn: frame_exec_strategy guarded_code", "GuardedCode: code"],
        dynamo_utils: [
            "CleanupHook.create",
            "CleanupManager.instance",
            "counters",
            "graph_break_reasons",
            "orig_code_map",
            "_get_error_on_graph_break (2.9-)",
        ],
        eval_frame: [
            "innermost_fn",
            "DisableContext.__call__: _torchdynamo_disable",
            "OptimizedModule: _orig_mod",
        ],
        exc: ["RecompileError", "Unsupported"],
        fake_tensor: ["FakeTensorMode"],
        guards_base: [
            "tracing",
            "ChainedSource: base get_base",
            "Guard: create_fn name originating_source",
            "GuardsSet: inner",
            "Source: name",
            "Source: get_value (2.10-)",
            "TracingContext",
        ],
        inductor_config: ["cudagraph_policy (2.12-)", "pre_grad_custom_pass", "triton.cudagraphs"],
        inductor_utils: ["BoxedBool"],
        logging: ["log_state.artifact_names", "trace_log", "LazyTraceHandler: root_dir"],
        nn_module: [
            "Module.__init__: _backward_hooks _backward_pre_hooks",
            "Module.__init__: _forward_hooks _forward_pre_hooks",
            "_global_forward_hooks",
        ],
        output_graph: [
            "temporarily_clear_torch_function_mode_stack (2.16-)",
            "GraphCompileReason: reason user_stack",
            "OutputGraph.install_resume_function_global: _make_fn code f_globals (2.16-)",
            "OutputGraph: dump_guards_state guards installed_globals",
            "OutputGraph: name_of_builtins_dict_key_in_fglobals",
            "OutputGraph: import_sources (2.9-)",
            "OutputGraph.compile_and_call_fx_graph: __compiled_fn (-2.13)",
            "OutputGraph.compile_and_call_fx_graph: _clear_modes_wrapper mode_compiled_fn (2.16-)",
            "OutputGraphCommon (2.10-)",
            "OutputGraphGuardsState: global_scope local_scope _guards",
            "OutputGraphGuardsState: input_source_to_sizes_strides torch_function_mode_stack",
            "OutputGraphGuardsState: global_state_guard skip_guards_check (2.9-)",
        ],
        pgo: [
            "get_code_state",
            "put_code_state",
            "CodeId.make",
            "CodeId.make: closure (2.12-)",
            "CodeState: automatic_dynamic",
        ],
        optimizer_variable: [
            "OptimizerVariable.call_method: _init_group",
            "OptimizerVariable.move_step_if_cpu",
        ],
        pytree: ["SUPPORTED_NODES", "tree_leaves"],
        symbolic_shapes: ["ShapeEnv", "_ShapeGuardsHelper: exprs"],
        torch: [
            "_TorchCompileInductorWrapper: config",
            "overrides._get_current_function_mode_stack",
        ],
        trace_rules: ["is_callable_allowed", "is_callable_disallowed"],
        "torch._dynamo.hooks": ["Hooks: guard_export_fn guard_fail_fn guard_filter_fn"],
        "torch._dynamo.symbolic_convert": [
            "InstructionTranslatorBase: f_code f_globals symbolic_locals"
        ],
        "torch._dynamo.variables.base": [
            "VariableTracker: as_python_constant is_python_constant is_realized",
            "VariableTracker: is_tensor (2.10-)",
        ],
        "torch._dynamo.variables.builder": ["VariableBuilder: source"],
        "torch._dynamo.variables.torch": ["BaseTorchVariable: value"],
    },
)

EMPTY_GRAPHS = Hook("empty graphs", needs=[FRAMES], wraps={dynamo_utils: ["count_calls"]})

_MAKE_FUNCTION = "_aot_stage2c_make_autograd_function"
EARLY_BACKWARD = Hook(
    "early backward graphs",
    lacks=lambda: "torch 2.10" if _is_before("2.10") else "",
    needs=[FRAMES],
    wraps={
        "torch._functorch._aot_autograd.graph_compile": [
            f"{_MAKE_FUNCTION}: aot_config fw_metadata lazy_backward_info try_save_cache_entry"
        ]
    },
    uses={
        C: ["_DisableAutocast"],
        autograd_logging: ["track_graph_compiling"],
        fake_tensor: ["unset_fake_temporarily"],
        _AOT_SCHEMAS: ["AOTConfig: bw_compiler (-2.12)"],
        _AOT_WRAPPERS: ["AutogradLazyBackwardCompileInfo: bw_module placeholder_list"],
    },
)

# Small values, and timings.

JSON_CACHES = Hook(
    "profiles and best configs",
    needs=BASIC,
    wraps={
        pgo: ["code_state_path", "should_use_remote_dynamo_pgo_cache"],
        remote_cache: ["create_cache: oss_cache_cls"],
    },
    uses={
        dynamo_config: ["automatic_dynamic_local_pgo", "automatic_dynamic_remote_pgo"],
        remote_cache: [
            "RemoteAutotuneCache.backend_override_cls",
            "RemoteBundledAutotuneCache",
            "RemoteDynamoPGOCache.backend_override_cls",
        ],
    },
)

GEMM_TIMINGS = Hook(
    "GEMM timings",
    needs=[*BASIC, COLLECTIVES],
    wraps={codecache: ["CacheBase.get_local_cache", "PersistentCache.lookup"]},
    uses={
        codecache: [
            "CacheBase.get_local_cache_path",
            "PersistentCache.lookup: hint_override (2.9-)",
        ],
        "torch._inductor.autotune_process": ["TritonBenchmarkRequest: module_path"],
        "torch._inductor.ir": ["ChoiceCaller: description hash_key"],
        _SELECT_ALGORITHM: ["TritonTemplateCaller: bmreq"],
    },
)

_FUSED = "TritonScheduling.benchmark_codegened_module"
FUSION_TIMINGS = Hook(
    "fusion timings",
    needs=BASIC,
    wraps={"torch._inductor.codegen.triton": [_FUSED]},
    uses={"torch._inductor.codegen.triton": [f"{_FUSED}: skip_perf_cache (2.14-)"]},
)

PADDING = Hook(
    "padding decisions",
    needs=BASIC,
    wraps={
        "torch._inductor.fx_passes.pad_mm": [
            "get_cached_should_pad",
            "set_cached_should_pad",
            "_should_pad_bench (-2.10)",
            "_should_pad (2.11-)",
        ],
    },
    uses={inductor_config: ["run_autoheuristic"]},
)

KERNEL_TIMINGS = Hook(
    "kernel timings",
    needs=BASIC,
    wraps={
        _AUTOTUNE_CACHE: ["AutotuneCache._read"],
        _HEURISTICS: [
            "CachingAutotuner.benchmark_all_configs",
            "CachingAutotuner.recheck_autotune_cache",
            "CachingAutotuner._make_launchers",
        ],
    },
    uses={
        codecache: ["get_path"],
        _AUTOTUNE_CACHE: [
            "AutotuneCache: local_cache",
            "AutotuneCache._setup_local_cache: autotune_local_cache",
            "_should_use_remote_autotune_cache: autotune_remote_cache",
        ],
        _HEURISTICS: [
            "check_autotune_cache: force_disable_caches",
            "CachingAutotuner: coordesc_tuner filename fn inductor_meta launchers",
            "CachingAutotuner: reset_to_zero_args save_cache_hook size_hints triton_meta",
            "CoordescTuner.cache_benchmark_result",
        ],
    },
)

DESCENT = Hook(
    "coordinate descent",
    needs=[KERNEL_TIMINGS],
    wraps={
        _HEURISTICS: [
            "CachingAutotuner.coordinate_descent_tuning: found_by_coordesc (-2.8)",
            "CachingAutotuner._coordinate_descent_tuning: found_by_coordesc (2.9-)",
        ]
    },
    uses={
        _HEURISTICS: [
            "CachingAutotuner: heuristic_type",
            "CoordescTuner: autotune lookup_in_cache",
            "HeuristicType: TEMPLATE USER_AUTOTUNE",
        ]
    },
)

# C++ and CUDA.

CPP_OBJECTS = Hook(
    "C++ objects",
    needs=BASIC,
    wraps={codecache: ["CppCodeCache.load_async", "_precompile_header", "_worker_compile_cpp"]},
    uses={
        codecache: ["LOCK_TIMEOUT"],
        cpp_builder: ["get_cpp_compiler", "CppBuilder: get_command_line get_target_file_path"],
        filelock: ["FileLock"],
    },
)

CPU_PROBES = Hook(
    "instruction-set probes",
    needs=BASIC,
    wraps={cpu_vec_isa: ["VecISA.check_build"]},
    uses={cpp_builder: ["get_cpp_compiler"], cpu_vec_isa: ["VecISA: build_arch_flags build_macro"]},
)

AOT_INDUCTOR = Hook(
    "AOTInductor's objects",
    needs=BASIC,
    wraps={codecache: ["AotCodeCompiler.compile"], cpp_builder: ["run_compile_cmd"]},
    uses={inductor_config: ["aot_inductor.precompile_headers"]},
)

EXTENSIONS = Hook(
    "extensions",
    wraps={
        "torch.utils.cpp_extension": ["_maybe_write", "_wrap_compiler (2.13-)", "_write_ninja_file"]
    },
)

# GEMMs.

DISPATCHER = Hook(
    "--gemms",
    lacks=_unless_cuda,
    uses={
        C: ["_dispatch_dump"],
        cuda: ["_lazy_call"],
        python_native: ["operations_disabled (2.13-)"],
    },
)

GEMM_OPERATORS = Hook(
    "kerncache.torch",
    lacks=_unless_cuda,
    uses={
        C: [
            "_are_functorch_transforms_active",
            "_cuda_getCurrentRawStream",
            "_cuda_getDevice",
            "_cuda_sleep",
            "_dynamo.guards._empty_strided_cuda",
            "_current_graph_task_id",
            "_get_cublas_allow_bf16_reduced_precision_reduction",
            "_get_cublas_allow_fp16_accumulation",
            "_get_cublas_allow_fp16_reduced_precision_reduction",
            "_get_deterministic_algorithms",
            "_get_sm_carveout_experimental",
            "_is_any_autocast_enabled",
            "_is_fwd_grad_enabled",
            "_is_tracing",
            "_len_torch_dispatch_stack",
        ],
        torch: ["_grouped_mm", "_scaled_grouped_mm", "_scaled_mm"],
    },
)

EXTERNAL_MATMUL = Hook(
    "offer_to_inductor()",
    uses={inductor_config: ["external_matmul"], mm_kernel: ["lazy_register_extern_choice"]},
)
