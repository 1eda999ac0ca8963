"""The private names of Triton that are wrapped, called or read. `Name` explains the entries."""

from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Hook
from kerncache._tools.torch.internals import BASIC, FX_GRAPHS

triton = Module("triton")
knobs = Module("triton.knobs")
libtriton = Module("triton._C.libtriton")
runtime = Module("triton.runtime")
builder = Module("triton.runtime.build")
cache = Module("triton.runtime.cache")
compiler = Module("triton.compiler.compiler")

SETTINGS = Hook(
    "Triton's settings",
    once=triton,
    uses={
        knobs: [
            *("autotuning", "compilation", "language", "nvidia", "runtime"),
            "autotuning_knobs: cache",
            "compilation_knobs: always_compile override dump_ir use_ir_loc disable_line_info",
            "compilation_knobs: store_binary_only",
            "language_knobs: fp32_default default_fp_fusion",
            "nvidia_knobs: ptxas dump_nvptx",
            "nvidia_knobs: dump_ptxas_log (3.5-)",
            "nvidia_knobs: ptxas_options (3.6-)",
            "runtime_knobs: interpret debug",
            "runtime_knobs: add_stages_inspection_hook (3.6-)",
        ],
        libtriton: ["get_cache_invalidating_env_vars"],
    },
)

# What facts.py reads of a user's kernel.
KERNEL_FACTS = Hook(
    "facts of Triton kernels",
    once=triton,
    uses={
        "triton.runtime.jit": [
            "JITFunction: src (3.5-)",
            "JITFunction: fn params noinline debug",
            "JITFunction: do_not_specialize do_not_specialize_on_alignment",
            "JITCallable (3.5-)",
        ],
        "triton.runtime.autotuner": [
            "Autotuner: fn configs keys configs_top_k reset_to_zero restore_value",
            "Autotuner: early_config_prune perf_model",
            "Heuristics: fn values",
            "Config: kwargs num_warps num_stages pre_hook all_kwargs",
        ],
        "triton.language.core": ["constexpr: value"],
    },
)

# A graph holds its compiled kernels.
FX_GRAPHS.needs += [SETTINGS, KERNEL_FACTS]

SOURCE_KEY = Hook(
    "Triton's digest",
    once=triton,
    wraps={compiler: ["triton_key (-3.4)"], cache: ["triton_key (3.5-)"]},
)

DRIVER = Hook("an early Triton driver", once=triton, uses={runtime: ["driver"]})

KERNELS = Hook(
    "Triton kernels",
    needs=[*BASIC, SETTINGS, KERNEL_FACTS],
    wraps={
        compiler: ["compile: ir_override"],
        cache: ["FileCacheManager.get_group"],
    },
    uses={
        compiler: ["ASTSource: fn constants"],
        cache: ["FileCacheManager: key put_group"],
    },
)

LAUNCHERS = Hook(
    "Triton launchers",
    needs=BASIC,
    wraps={
        builder: ["_build"],
        cache: ["FileCacheManager.put", "FileCacheManager.get_file"],
    },
    uses={
        builder: ["_build: ccflags (3.5-)", "_library_flag (3.6-)"],
        knobs: ["build", "build_knobs: impl backend_dirs"],
        cache: ["FileCacheManager: lock_path"],
    },
)

AUTOTUNING = Hook(
    "Triton autotuning",
    needs=[*BASIC, SETTINGS, KERNEL_FACTS],
    wraps={
        "triton.runtime.autotuner": [
            "autotune: cache_results",
            "Autotuner.prune_configs",
            "Autotuner.check_disk_cache",
        ],
    },
    uses={
        runtime: ["driver"],
        compiler: ["CompiledKernel._init_handles"],
        "triton.runtime.autotuner": [
            "Autotuner: cache cache_results nargs _bench _do_bench pre_hook post_hook",
            "Autotuner: user_defined_pre_hook user_defined_post_hook",
            "Autotuner.run: configs_timings bench_time",
        ],
        "triton.runtime.jit": ["KernelParam: name default is_constexpr"],
    },
)
