"""`kerncache cc` with nvcc, which needs no GPU, and with the commands that tools give it."""

import shutil

import pytest
from support.compilers import WRAPPER, need, read_depfile, reasons, write

KERNEL = {
    "kernel.cu": """
#ifndef __CUDA_ARCH__
#include <host.h>
#elif __CUDA_ARCH__ == 800
#include <ampere.h>
#else
#include <hopper.h>
#endif
#ifndef ADDED
#define ADDED "added: nothing"
#endif
__device__ char text[] = TEXT;
const char* texts[] = {TEXT, ADDED};
""",
    **{f"system/{n}.h": f'#define TEXT "{n}: old"\n' for n in ("host", "ampere", "hopper")},
}


@pytest.fixture(autouse=True)
def needs_nvcc():
    need("nvcc")


def test_every_pass_and_variable_counts(cc, tmp_path):
    root = write(tmp_path, KERNEL)
    command = "nvcc -c kernel.cu -isystem system -MMD -no-compress"
    command += " -gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90"
    assert [cc.outcome(command, root) for _ in range(2)] == ["stored", "hit"]
    for name in "host", "ampere", "hopper":
        write(root, {f"system/{name}.h": f'#define TEXT "{name}: new"\n'})
        assert cc.outcome(command, root) == "stored"
        assert f"{name}: new".encode() in (root / "kernel.o").read_bytes()
        assert reasons(cc.daemon)[0]["reason"] == f"header {name}.h differs"
    assert cc.outcome(command, root, NVCC_APPEND_FLAGS="-DADDED=__VERSION__") == "stored"
    assert b"added: nothing" not in (root / "kernel.o").read_bytes()
    assert cc.outcome(command, root, NVCC_PREPEND_FLAGS="--keep") == "bypassed"


# The flags of each tool, as it gives them. {0} is the directory of this build.
COMMANDS = {
    "torch": "-MD -MF {0}/k.o.d -DTORCH_EXTENSION_NAME=demo -DTORCH_API_INCLUDE_EXTENSION_H"
    " -isystem {0}/system -D__CUDA_NO_HALF_OPERATORS__ --expt-relaxed-constexpr"
    " -gencode=arch=compute_90,code=sm_90 --compiler-options -fPIC -std=c++17"
    " -c {0}/kernel.cu -o {0}/k.o",
    "flashinfer": "--generate-dependencies-with-compile -MF {0}/k.o.d -ccbin gcc"
    " -DPy_LIMITED_API=0x03090000 -I{0}/system --expt-relaxed-constexpr --compiler-options=-fPIC"
    " -static-global-template-stub=false -gencode=arch=compute_90a,code=sm_90a -std=c++17"
    " --threads=1 -use_fast_math -Xfatbin=-compress-all --compress-mode=size -DNDEBUG -O3"
    " -c {0}/kernel.cu -o {0}/k.o",
    "cmake": "-forward-unknown-to-host-compiler --options-file includes.rsp -arch=sm_90 -x cu"
    " -c {0}/kernel.cu -o k.o",
    "deep_gemm 0.1": "{0}/kernel.cu -cubin -o {0}/k.o -std=c++20 --diag-suppress=39,161"
    " --ptxas-options=--register-usage-level=10"
    " --ptxas-options=--verbose,--warn-on-local-memory-usage"
    " -I{0}/system --gpu-architecture=sm_90a -O3 --expt-relaxed-constexpr --expt-extended-lambda"
    " --compiler-options=-fPIC,-O3,-fconcepts,-Wno-deprecated-declarations,-Wno-abi",
    "deep_gemm 0.2": "{0}/kernel.cu --cubin --output-file {0}/k.o --gpu-architecture=sm_90a -O3"
    " --compiler-options=-O3 --ptxas-options=--verbose --ptxas-options=--warn-on-spills -std=c++20"
    " --compiler-options=-fPIC --compiler-options=-fconcepts --diag-suppress=39,161,174"
    " --compiler-options=-Wno-deprecated-declarations,-Wno-abi --include-path {0}/system",
}


@pytest.mark.parametrize("tool", COMMANDS)
def test_a_tools_command_hits_from_another_directory(cc, tmp_path, tool):
    first, second = write(tmp_path / "first", KERNEL), write(tmp_path / "second", KERNEL)
    for root in first, second:
        write(root, {"includes.rsp": f"-I{root}/system"})
    made = cc.run(f"nvcc {COMMANDS[tool].format(first)}", first)
    found = cc.run(f"nvcc {COMMANDS[tool].format(second)}", second)
    assert (made.outcome, found.outcome) == ("stored", "hit"), cc.daemon.cli("why").stdout
    assert (second / "k.o").read_bytes() == (first / "k.o").read_bytes()
    assert (found.stdout, found.stderr) == (made.stdout, made.stderr)
    assert ("ptxas info" in found.stderr) == tool.startswith("deep_gemm")
    if "-MF" in COMMANDS[tool]:
        target, read = read_depfile(second / "k.o.d")
        assert target == f"{second}/k.o"
        assert {f"{second}/system/host.h", f"{second}/system/hopper.h"} <= read
        assert not any(path.startswith(f"{first}/") for path in read)


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_it_serves_cmake_as_a_launcher(cc, tmp_path, generator):
    need("cmake", "ninja", "make")
    lists = """cmake_minimum_required(VERSION 3.20)
        set(CMAKE_CUDA_COMPILER_FORCED ON)
        set(CMAKE_CXX_COMPILER_FORCED ON)
        project(demo CXX CUDA)
        add_library(demo STATIC kernel.cu host.cpp)
        target_include_directories(demo PRIVATE system)"""
    root = write(tmp_path, KERNEL | {"CMakeLists.txt": lists, "host.cpp": "#include <host.h>"})
    launchers = [
        f"-DCMAKE_{each}_COMPILER_LAUNCHER={';'.join(WRAPPER)}" for each in ("CUDA", "CXX")
    ]

    def build(*options):
        before = cc.counters()
        ended = cc.bare(["cmake", *options], root)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        counted = cc.counters() - before
        return counted["puts"], counted["hits"] - counted["rejected"], counted["bypassed"]

    build("-B", "build", "-G", generator, "-DCMAKE_CUDA_ARCHITECTURES=90", *launchers)
    shutil.copytree(root / "build", root / "empty")
    assert build("--build", "build") == (2, 0, 0), cc.daemon.cli("why").stdout
    shutil.rmtree(root / "build")
    shutil.copytree(root / "empty", root / "build")
    assert build("--build", "build") == (0, 2, 0)
    # The depfiles of the hits tell the build tool when there is work to do.
    assert build("--build", "build") == (0, 0, 0)
    write(root, {"system/hopper.h": '#define TEXT "hopper: new"\n'})
    assert build("--build", "build") == (1, 0, 0)
