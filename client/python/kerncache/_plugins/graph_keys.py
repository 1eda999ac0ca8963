"""What Inductor's own keys leave out, and readable summaries of what they hold."""

import hashlib
import re
from collections.abc import Sequence

from kerncache import _environment

_DEBUG_LINE = re.compile(r"\[(\w+)\] (\w+)(?:\[(.*?)\])?: (.*)", re.DOTALL)
_TENSOR = re.compile(
    r"dtype=torch\.(\w+), shape=(?:torch\.Size)?(.*?), stride=(.*?), device=(.*?\))"
)
_PLAIN_VALUE = re.compile(r"True|-?[\d.]{1,20}")
_UNSET = ("False", "None", "", "[]", "{}", "()")
_INPUTS_SHOWN = 16
_DIGEST_LENGTH = 10

# Where generated Triton modules name their device.
_DEVICE_INDEX = re.compile(
    r"(DeviceProperties\(type='\w+', index=|\bcuda:|_DeviceGuard\(|set_device\(|stream\(?)\d+"
)


def graph_environment() -> dict[str, str]:
    import torch
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    fields = {
        **_environment.torch_build(),
        **_environment.gpu(),
        **_environment.instruction_set(),
        **_environment.compiler("CXX", "g++"),
        "world_size": str(_environment.world_size()),
    }
    if not fields["gpu"] and fields["compiler"]:
        # Generated C++ has the width of a vector and the number of threads written into it.
        fields |= {"vector_isa": str(pick_vec_isa()), "threads": str(torch.get_num_threads())}
    return fields


def tuning_environment() -> dict[str, str]:
    """The same for all ranks on like hardware."""
    import torch

    fields = {**_environment.torch_build(), **_environment.gpu()}
    if not fields["gpu"]:
        fields |= {**_environment.instruction_set(), "threads": str(torch.get_num_threads())}
    return fields


def without_device_index(source: str) -> str:
    return _DEVICE_INDEX.sub(r"\1", source)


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
        if (
            name == "inputs"
            and int(member or 0) < _INPUTS_SHOWN
            and (tensor := _TENSOR.search(text))
        ):
            dtype, shape, stride, device = tensor.groups()
            details[f"input.{member}"] = f"{dtype} {shape} stride {stride} {device}"[:200]
    for name, joined in digests.items():
        details[name] = hashlib.sha256(joined.encode()).hexdigest()[:_DIGEST_LENGTH]
    return details
