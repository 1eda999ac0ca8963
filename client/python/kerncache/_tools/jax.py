"""Shares JAX's executables. Its own directory, if it has one, stays in use in front."""

import copy
import os
import time
from typing import Any

from kerncache import _environment
from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Item, Kind, Leasing, refresh, session

hook = Hook("JAX's executables", {"jax._src.compiler": ["_compile_and_write_cache", "_cache_read"]})

# JAX's default, in seconds. It keeps small files out of a directory. The daemon takes them, since
# all who wait for a compile would otherwise have to repeat it, one after the other.
_USUAL_MIN_COMPILE_TIME = 1.0
# They follow from the cache's directory, and JAX's key holds them.
_PATH_OPTIONS = ("xla_gpu_per_fusion_autotune_cache_dir", "xla_gpu_kernel_cache_file")


def _is_on() -> bool:
    from jax._src import config

    checks = getattr(config, "compilation_cache_check_contents", None)
    # A hit would leave none of the files that a dump asks for.
    return not getattr(checks, "value", False) and "--xla_dump_" not in os.environ.get(
        "XLA_FLAGS", ""
    )


def _min_compile_time() -> float:
    from jax._src import config

    return float(config.persistent_cache_min_compile_time_secs.value)


def _stores_all() -> bool:
    return _min_compile_time() <= _USUAL_MIN_COMPILE_TIME


EXECUTABLE = Kind("jax", [hook], _is_on, leasing=Leasing.THREAD, may_lease=_stores_all)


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

    spans_processes = len({device.process_index for device in executable_devices}) > 1
    if reason := _find_bypass(backend, host_callbacks, spans_processes):
        session.accounts.count_bypass(EXECUTABLE.name, module_name, reason)
        return make()

    def load(files: Any) -> Any:
        executable = backend.deserialize_executable(files[""], executable_devices, compile_options)
        with warn_on_error("filling JAX's directory"):
            _keep_locally(backend, cache_key, files[""], lookup.stored_cost)
        return executable

    with session.lookup(EXECUTABLE, lambda: _describe(*program, module_name)) as lookup:
        # Compiling for several processes may wait for the others.
        found = lookup.first(load, lease=not spans_processes)
        if lookup.hit:
            return found
        started = time.monotonic()
        executable = make()
        if lookup.item and (_stores_all() or time.monotonic() - started >= _min_compile_time()):
            with warn_on_error("saving a jax entry"):
                lookup.publish(Artifact({"": executable.serialize()}))
        return executable


@hook.wraps("_cache_read")
def _read(original: Function, module_name: str, cache_key: str, *args: Any, **kwargs: Any) -> Any:
    from jax._src import config

    if directory := config.compilation_cache_dir.value:
        refresh.discard_if_outdated(os.path.join(directory, f"{cache_key}-cache"))
    return original(module_name, cache_key, *args, **kwargs)


def _find_bypass(backend: Any, host_callbacks: Any, spans_processes: bool) -> str | None:
    if host_callbacks:
        return "it calls back into Python"
    # Each process then times some of the kernels, and would wait in vain for one that had a hit.
    shards_tuning = "--xla_gpu_shard_autotuning=false" not in os.environ.get("XLA_FLAGS", "")
    if spans_processes and backend.platform == "gpu" and shards_tuning:
        return "its processes compile it together, unless --xla_gpu_shard_autotuning=false"
    return None


def _describe(backend: Any, computation: Any, devices: Any, options: Any, module_name: str) -> Item:
    import jax
    import numpy
    from jax._src import compiler
    from jax._src.lib.mlir import ir

    options = copy.deepcopy(options)
    for name in _PATH_OPTIONS:
        setattr(options.executable_build_options.debug_options, name, "")
    key = compiler._get_cache_key(options, backend, computation, numpy.array(list(devices)))
    main = ir.SymbolTable(computation.operation)["main"]
    environment = {
        "jax": f"{jax.__version__}, jaxlib {jax.lib.__version__}",
        "backend": f"{backend.platform} {backend.platform_version}",
        "device": next(iter(devices)).device_kind,
        **_environment.libc(),
        **(_cpu() if backend.platform == "cpu" else _cuda_libraries()),
    }
    details = {
        "program": module_name,
        "signature": str(main.attributes["function_type"])[:2000],
        "devices": str(len(devices)),
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
    }
    return Item(key, environment, details)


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
