"""For the kernels that vLLM builds or tunes by itself, where no other tool's plug-in sees it."""

from pathlib import Path
from typing import Any

from kerncache._hooks.names import Module
from kerncache._hooks.optional import optional_hook
from kerncache._hooks.wrapping import Function
from kerncache._session import refresh
from kerncache._tools import compiler_wrapper

_warmup = Module("vllm.model_executor.warmup.kernel_warmup")
_attention = Module("vllm.third_party.fmha_sm100._jit_cache")
_decode = Module("vllm.third_party.fmha_sm100.decode_q8kv4.jit")


tactics = optional_hook("vLLM's file of tactics", _warmup, ["_all_ranks_have_matching_cache"])
attention = optional_hook("vLLM's FMHA builds", _attention, ["run_ninja"])
decode = optional_hook("vLLM's FMHA decode builds", _decode, ["_run_ninja"])


@tactics.wraps("_all_ranks_have_matching_cache")
def _compare_files(original: Function, path: Path, *args: Any, **kwargs: Any) -> Any:
    """With this file, vLLM does not run FlashInfer's tuner at all."""
    refresh.discard_if_outdated(path)
    return original(path, *args, **kwargs)


@attention.wraps("run_ninja")
@decode.wraps("_run_ninja")
def _run_ninja(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    directory, file = args[0], Path(args[0], "build.ninja")
    if "KERNCACHE_GENERATED" not in (text := file.read_text()):
        file.write_text(compiler_wrapper.in_ninja_file(text, directory, [directory]))
    return original(*args, **kwargs)
