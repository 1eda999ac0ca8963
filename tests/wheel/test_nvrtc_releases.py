"""The wgmma kernel under the releases of NVRTC that come with torch. It downloads them."""

import subprocess
import sys

import pytest
from support.daemon import REPOSITORY

COMPILE = """
import ctypes, sys
nvrtc, unit, size = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), ctypes.c_size_t()
nvrtc.nvrtcCreateProgram(ctypes.byref(unit), sys.stdin.buffer.read(), b"kernel.cu", 0, None, None)
options = [option.encode() for option in sys.argv[2:]]
status = nvrtc.nvrtcCompileProgram(unit, len(options), (ctypes.c_char_p * len(options))(*options))
nvrtc.nvrtcGetProgramLogSize(unit, ctypes.byref(size))
nvrtc.nvrtcGetProgramLog(unit, log := ctypes.create_string_buffer(size.value))
print(log.value.decode())
sys.exit(status)
"""


def bf16_kernel(m, n, ping_pong):
    settings = dict.fromkeys(["BIAS", "ACTIVATION", "PARTIAL", "IM2COL", "CLUSTER_SPLIT_K"], 0)
    settings |= dict.fromkeys(
        ["ALIGNED_ROWS", "A_K_MAJOR", "B_K_MAJOR", "STAGED", "CLAIMS_TILES"], 1
    )
    settings |= {"ELEMENT": "Bf16", "OUTPUT_ELEMENT": "Bf16", "STORE_WIDTH": 64, "SWAP_OPERANDS": 0}
    settings |= {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": 64, "PING_PONG": ping_pong}
    settings |= {"WARPS": 8, "THREADS": 384, "RESIDENT_BLOCKS": 1}
    registers = ", ".join(f"%{i + 3}" for i in range(n // 2))
    settings["WGMMA_ACCUMULATORS(acc)"] = ", ".join(f'"+f"(acc[{i}])' for i in range(n // 2))
    settings["WGMMA_INSTRUCTION"] = (
        f'"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.bf16.bf16 '
        f'{{{registers}}}, %0, %1, p, 1, 1, 0, 0"'
    )
    lines = [f"#define {name} {value}" for name, value in settings.items()]
    return "\n".join([*lines, '#include "kernels/wgmma/kernel.cu"\n'])


@pytest.mark.parametrize("release", ["-cu12==12.1.*", "-cu12==12.8.*", "==13.0.*"])
def test_no_wgmma_waits_for_the_one_before(release, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, f"nvidia-cuda-nvrtc{release}"], check=True)
    (library,) = tmp_path.rglob("libnvrtc.so.1?")
    options = ["-arch=sm_90a", "-std=c++17", "-default-device", "-Xptxas=-v", f"-I{REPOSITORY}"]
    for tile in ((128, 256, 0), (256, 128, 0), (128, 192, 1)):
        run = subprocess.run(
            [sys.executable, "-c", COMPILE, library, *options],
            input=bf16_kernel(*tile),
            env={"LD_LIBRARY_PATH": str(library.parent), "CUDA_CACHE_DISABLE": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        assert run.returncode == 0, run.stdout
        assert " 0 bytes spill stores" in run.stdout, tile
        assert "serialized" not in run.stdout, tile
