"""What Inductor's own keys leave out, and readable summaries of what they hold."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence

from kerncache import _environment
from kerncache._hashing import config_hash
from kerncache._tools.torch import internals
from kerncache._tools.triton.internals import knobs, libtriton

_DEBUG_LINE = re.compile(r"\[(\w+)\] (\w+)(?:\[(.*?)\])?: (.*)", re.DOTALL)
_SETTING_WITH_TEXT = re.compile(
    r"(\[\w+\] (?:cache_key_tag|\w+_config\[.*?\]): )(?!(?:True|False|None|[-\d.\[\]{}()]*)\Z)"
)
_COMMENT = re.compile(r"\s*(# |//)")
_PLAIN_VALUE = re.compile(r"True|-?[\d.]{1,20}")
_UNSET = ("False", "None", "", "[]", "{}", "()")
_DIGEST_LENGTH = 10

# Where generated Triton modules name their device.
_DEVICE_INDEX = re.compile(
    r"(DeviceProperties\(type='\w+', index=|\bcuda:|_DeviceGuard\(|set_device\(|stream\(?)\d+"
)


def graph_environment(for_all_ranks: bool = False) -> dict[str, str]:
    fields = {**_environment.torch_build(), **_environment.gpu()}
    if not for_all_ranks:
        fields["world_size"] = str(_environment.world_size())
    if fields["gpu"]:
        # A graph holds its compiled kernels, and they hold the switches for their tuning.
        fields["triton_settings"] = _triton_settings() if fields["triton"] else ""
        config = internals.inductor_config
        fields["autotune_caches"] = f"{config.autotune_local_cache} {config.autotune_remote_cache}"
    else:  # With a GPU, few graphs hold C++, and for those it is a fact.
        fields |= cpp_environment()
    return fields


def cpp_environment() -> dict[str, str]:
    compiler = _environment.compiler(os.environ.get("CXX") or "g++")
    return {**_environment.instruction_set(), **compiler}


def _triton_settings() -> str:
    settings = [
        libtriton.get_cache_invalidating_env_vars(),
        knobs.runtime.debug,
        knobs.language.fp32_default,
        knobs.language.default_fp_fusion,
        knobs.compilation.disable_line_info,
        getattr(knobs.nvidia, "ptxas_options", os.environ.get("PTXAS_OPTIONS")),
    ]
    return config_hash(settings)[:_DIGEST_LENGTH]


def tuning_environment() -> dict[str, str]:
    """The same for all ranks on like hardware."""
    fields = {**_environment.torch_build(), **_environment.gpu()}
    if tag := internals.compiler_config.cache_key_tag:
        fields["cache_key_tag"] = config_hash(tag)[:_DIGEST_LENGTH]
    if not fields["gpu"]:
        fields |= {
            **_environment.instruction_set(),
            "threads": str(internals.torch.get_num_threads()),
        }
    return fields


def without_device_index(source: str) -> str:
    return _DEVICE_INDEX.sub(r"\1", source)


def names_local_directory(source: str) -> bool:
    """Whether generated code needs a file of this worker's, as a C++ wrapper needs its cubins."""
    directory = internals.cache_dirs.cache_dir()
    return any(directory in line and not _COMMENT.match(line) for line in source.splitlines())


def extended(key: str, debug_lines: list[str], more: Mapping[str, str]) -> tuple[str, list[str]]:
    """Adds named digests to one of torch's keys. With none, stock PyTorch has the same key."""
    if not more:
        return key, debug_lines
    lines = [f"[{digest[:16]}] {name}: " for name, digest in more.items()]
    return key[0] + internals.codecache.sha256_hash(repr([key, more]).encode()), [
        *debug_lines,
        *lines,
    ]


def without_settings_text(debug_lines: Sequence[str]) -> list[str]:
    """Graphs are stored with these lines, and a setting's text may come from the environment."""
    return [
        f"{match[1]}(left out)" if (match := _SETTING_WITH_TEXT.match(line)) else line
        for line in debug_lines
    ]


def key_details(debug_lines: Sequence[str]) -> dict[str, str]:
    """Condenses Inductor's account of a graph's key. Text could be secret, so it is hashed."""
    details: dict[str, str] = {}
    digests: dict[str, str] = {}
    for line in filter(None, map(_DEBUG_LINE.fullmatch, debug_lines)):
        digest, part, member, text = line.groups()
        if part == "inductor_config":
            if text not in _UNSET:
                shown = text if _PLAIN_VALUE.fullmatch(text) else digest[:_DIGEST_LENGTH]
                details[f"inductor.{member}"] = shown
            continue
        name = {"gm": "graph", "example_inputs": "inputs"}.get(part, part)
        digests[name] = digests.get(name, "") + digest
    for name, joined in digests.items():
        details[name] = hashlib.sha256(joined.encode()).hexdigest()[:_DIGEST_LENGTH]
    return details
