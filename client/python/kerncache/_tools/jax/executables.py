"""Shares JAX's executables. Its own directory, if it has one, stays in use in front."""

import copy
import importlib.util
import json
import os
import re
import shlex
import time
from pathlib import Path
from typing import Any

from kerncache import _environment
from kerncache._hashing import config_hash
from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Item, Kind, Leasing, Lookup, record, refresh, session
from kerncache._tools.jax.locations import Locations, find_locations, relocate

hook = Hook("JAX's executables", {"jax._src.compiler": ["_compile_and_write_cache", "_cache_read"]})

# JAX's default, in seconds. It keeps small files out of a directory. The daemon takes them, since
# all who wait for a compile would otherwise have to repeat it, one after the other.
_USUAL_MIN_COMPILE_TIME = 1.0
# They follow from the cache's directory, and JAX's key holds them.
_PATH_OPTIONS = ("xla_gpu_per_fusion_autotune_cache_dir", "xla_gpu_kernel_cache_file")
# Any other flag that names a file gives XLA an input that no key holds, or asks for an output.
_HARMLESS_PATHS = (*_PATH_OPTIONS, "xla_gpu_cuda_data_dir")
_NAMES_FILE = re.compile(r"_(file|path|from|dir)=.|/")
# The variables that XLA reads besides its flags, by how their names begin.
_VARIABLES = ("TF_CUDNN_", "TF_DETERMINISTIC_", "TF_XLA_", "NVIDIA_TF32_", "NPROC", "PJRT_NPROC")
# The targets of custom calls for which XLA runs Python while it compiles.
_COMPILER_CALLBACKS = re.compile(r"@(CustomSPMDPartitioning|InspectSharding)\b")
_HLO_PASSES = "jax._src.xla_transform"

_has_own_passes = False


def _is_on() -> bool:
    from jax._src import config

    checks = getattr(config, "compilation_cache_check_contents", None)
    return not getattr(checks, "value", False)


def _min_compile_time() -> float:
    from jax._src import config

    return float(config.persistent_cache_min_compile_time_secs.value)


def _stores_all() -> bool:
    return _min_compile_time() <= _USUAL_MIN_COMPILE_TIME


passes = Hook(
    "JAX's custom passes",
    {_HLO_PASSES: ["register_hlo_module_transformation"]},
    once=Module(_HLO_PASSES),
    lacks=lambda: "" if importlib.util.find_spec(_HLO_PASSES) else "JAX 0.10.2",
)

# A value is a line of JSON with the paths of its source files, and then the executable. There is
# more than one variant only where those paths cannot be replaced.
EXECUTABLE = Kind(
    "jax", [hook, passes], _is_on, leasing=Leasing.THREAD, may_lease=_stores_all, max_variants=4
)


@passes.wraps("register_hlo_module_transformation")
def _register_pass(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    global _has_own_passes
    _has_own_passes = True
    return original(*args, **kwargs)


# JAX calls this if its cache is switched on, and its directory has nothing or there is none.
@hook.wraps("_compile_and_write_cache")
def _compile(
    original: Function,
    backend: Any,
    computation: Any,
    executable_devices: Any,
    compile_options: Any,
    host_callbacks: Any,
    module_name: str,
    cache_key: str,
) -> Any:
    program = backend, computation, executable_devices, compile_options

    def make() -> Any:
        return original(*program, host_callbacks, module_name, cache_key)

    flags = _flags(compile_options)
    # A hit would leave none of the files that a dump asks for.
    if not EXECUTABLE.enabled() or any("_dump_" in name for name in flags):
        return make()
    text = computation.operation.get_asm(enable_debug_info=True, large_elements_limit=0)
    spans_processes = len({device.process_index for device in executable_devices}) > 1
    if reason := _find_bypass(backend, text, flags, host_callbacks, spans_processes):
        session.accounts.count_bypass(EXECUTABLE.name, module_name, reason)
        return make()
    locations = find_locations(text)

    def load(content: bytes) -> Any:
        executable = backend.deserialize_executable(content, executable_devices, compile_options)
        with warn_on_error("filling JAX's directory"):
            _keep_locally(backend, cache_key, content, lookup.stored_cost)
        return executable

    def describe() -> Item:
        return _describe(*program, module_name, locations)

    with session.lookup(EXECUTABLE, describe) as lookup:
        # Compiling for several processes may wait for the others.
        found = _load_first(lookup, locations.paths, load, lease=not spans_processes)
        if lookup.hit:
            return found
        started = time.monotonic()
        executable = make()
        if lookup.item and (_stores_all() or time.monotonic() - started >= _min_compile_time()):
            with warn_on_error("saving a jax entry"):
                paths = json.dumps(locations.paths)
                content = paths.encode() + b"\n" + executable.serialize()
                lookup.publish(Artifact({"": content}, variant=paths))
        return executable


def _load_first(lookup: Lookup, paths: list[str], load: Function, lease: bool) -> Any:
    """Loads the first executable that can be given this job's `paths`."""
    for files in lookup.candidates(lease):
        try:
            length, _ = record.split(files[""])
            its_paths, _, executable = files[""][:length].partition(b"\n")
            if relocated := relocate(executable, json.loads(its_paths), paths):
                loaded = load(relocated)
                lookup.accept()
                return loaded
            lookup.reject("it holds the paths of other source files, which cannot be replaced")
        except Exception as error:
            lookup.fail(error)
    return None


@hook.wraps("_cache_read")
def _read(original: Function, module_name: str, cache_key: str, *args: Any, **kwargs: Any) -> Any:
    from jax._src import config

    if directory := config.compilation_cache_dir.value:
        refresh.discard_if_outdated(os.path.join(directory, f"{cache_key}-cache"))
    return original(module_name, cache_key, *args, **kwargs)


def _flags(options: Any) -> dict[str, str]:
    """Those of the process, and then the `compiler_options` of one program."""
    text = os.environ.get("XLA_FLAGS", "").strip()
    if text and not text.startswith("-"):  # XLA takes it for the name of a file of flags.
        text = Path(text).read_text()
    pairs = [word.lstrip("-").partition("=")[::2] for word in shlex.split(text)]
    return {name: str(value) for name, value in (*pairs, *options.env_option_overrides)}


def _find_bypass(
    backend: Any, text: str, flags: dict[str, str], host_callbacks: Any, spans_processes: bool
) -> str | None:
    if host_callbacks:
        return "it calls back into Python"
    if _has_own_passes or _COMPILER_CALLBACKS.search(text):
        return "compiling it runs Python: a custom pass, partitioning or inspection"
    for name, value in flags.items():
        if name not in _HARMLESS_PATHS and _NAMES_FILE.search(f"{name}={value}"):
            return f"the flag {name} names a file"
    # Each process then times some of the kernels, and would wait in vain for one that had a hit.
    shards_tuning = flags.get("xla_gpu_shard_autotuning", "").lower() != "false"
    if spans_processes and backend.platform == "gpu" and shards_tuning:
        return "its processes compile it together, unless --xla_gpu_shard_autotuning=false"
    return None


def _describe(
    backend: Any,
    computation: Any,
    devices: Any,
    options: Any,
    module_name: str,
    locations: Locations,
) -> Item:
    import jax
    import numpy
    from jax._src import compiler
    from jax._src.lib.mlir import ir

    options = copy.deepcopy(options)
    for name in _PATH_OPTIONS:
        setattr(options.executable_build_options.debug_options, name, "")
    key = compiler._get_cache_key(options, backend, computation, numpy.array(list(devices)))
    main = ir.SymbolTable(computation.operation)["main"]
    variables = {name: os.environ[name] for name in os.environ if name.startswith(_VARIABLES)}
    environment = {
        "jax": f"{jax.__version__}, jaxlib {jax.lib.__version__}",
        "backend": f"{backend.platform} {backend.platform_version}",
        "device": next(iter(devices)).device_kind,
        "xla_variables": _summary(variables),
        **_environment.libc(),
        **(_cpu() if backend.platform == "cpu" else _cuda_libraries()),
    }
    details = {
        "program": module_name,
        "signature": str(main.attributes["function_type"])[:2000],
        "devices": str(len(devices)),
        "xla_flags": _summary(_flags(options)),
        **locations.details,
    }
    # JAX's key leaves out the locations.
    digest = config_hash([key, locations.digest])[:32]
    return Item(f"{module_name[:200]}/{digest}", environment, details)


def _summary(settings: dict[str, str]) -> str:
    """Values could be secret, so they are hashed."""
    return f"{' '.join(sorted(settings))} {config_hash(settings)[:10]}" if settings else ""


def _cpu() -> dict[str, str]:
    """XLA cuts loops into as many pieces as it has threads."""
    return {**_environment.instruction_set(), "threads": str(len(os.sched_getaffinity(0)))}


def _cuda_libraries() -> dict[str, str]:
    """An executable names their algorithms by number."""
    from jax._src.lib import cuda_versions

    if cuda_versions is None:
        return {}
    return {
        "cublas": str(cuda_versions.cublas_get_version()),
        "cudnn": str(cuda_versions.cudnn_get_version()),
    }


def _keep_locally(backend: Any, key: str, executable: bytes, cost: float) -> None:
    """Leaves in the job's directory what the compile would have left."""
    from jax._src import compilation_cache as local
    from jax._src import distributed

    cache = local._get_cache(backend)
    if (
        cache is not None
        and cost >= _min_compile_time()
        and not distributed.global_state.process_id
    ):
        content = local.combine_executable_and_time(executable, int(cost))
        cache.put(key, local.compress_executable(content))
