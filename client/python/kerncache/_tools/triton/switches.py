"""Reads the job's own switches: what turns off a cache of Triton's turns off ours."""

import os
import sys

from kerncache._tools.torch.switches import anything
from kerncache._tools.triton.internals import knobs

_DUMPS = ("MLIR_ENABLE_DUMP", "LLVM_IR_ENABLE_DUMP")


def kernels() -> bool:
    if "triton.knobs" not in sys.modules:
        return anything()
    compilation = knobs.compilation
    # Each of these changes a kernel but not its key, or asks for output that only a compile gives.
    return anything() and not (
        compilation.always_compile
        or compilation.override
        or compilation.dump_ir
        or compilation.use_ir_loc
        or knobs.runtime.interpret
        or knobs.optional("runtime.add_stages_inspection_hook")
        or knobs.nvidia.dump_nvptx
        or knobs.optional("nvidia.dump_ptxas_log")
        or any(os.environ.get(name, "0") != "0" for name in _DUMPS)
    )


def timings() -> bool:
    # Triton's own cache of them is off by default, which is not the job's choice.
    chosen = "TRITON_CACHE_AUTOTUNING" in os.environ or "cache" in vars(knobs.autotuning)
    return anything() and not knobs.runtime.interpret and (knobs.autotuning.cache or not chosen)
