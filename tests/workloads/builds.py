"""Jobs that compile with tools other than torch.compile, and know nothing of any cache.

Each prints one line of JSON: its `result`, and the `seconds` from its imports to that result. With
a GPU it runs what it has built. Without one it only builds, or runs on the CPU.
"""

import argparse
import hashlib
import json
import os
import time

CUDA_SOURCE = """
__global__ void scale_kernel(float* x, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= FACTOR;
}
torch::Tensor scale(torch::Tensor x) {
  x = x.clone();
  scale_kernel<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), x.numel());
  return x;
}
int factor() { return FACTOR; }
"""


def digest(*tensors):
    import torch

    parts = [each.detach().cpu().contiguous().view(torch.uint8).numpy() for each in tensors]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]


def cuda_extension(factor):
    import torch
    from torch.utils.cpp_extension import load_inline

    if not torch.cuda.is_available():
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "9.0")
    yield
    module = load_inline(
        "demo",
        "torch::Tensor scale(torch::Tensor x); int factor();",
        CUDA_SOURCE,
        functions=["scale", "factor"],
        extra_cuda_cflags=[f"-DFACTOR={factor}"],
    )
    on_gpu = torch.cuda.is_available()
    yield module.scale(torch.ones(1, device="cuda")).item() if on_gpu else module.factor()


def light_extension(factor):
    """C++ and CUDA without torch's headers, which take a minute."""
    import ctypes

    from torch.utils.cpp_extension import load_inline

    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "9.0")
    yield
    library = load_inline(
        "demo",
        'int factor(); extern "C" int twice() { return 2 * factor(); }',
        "__global__ void kernel() {}\nint factor() { return FACTOR; }",
        extra_cuda_cflags=[f"-DFACTOR={factor}"],
        is_python_module=False,
        no_implicit_headers=True,
    )
    yield ctypes.CDLL(library).twice()


def aot_inductor(factor):
    import torch
    import torch._inductor

    class Model(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).relu() * factor

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, x = Model(8, 8, device=device), torch.randn(4, 8, device=device)
    yield
    package = torch._inductor.aoti_compile_and_package(torch.export.export(model, (x,)))
    result = torch._inductor.aoti_load_package(package)(x)
    torch.testing.assert_close(result, model(x))
    yield digest(result)


def flashinfer(factor):
    import torch

    if not torch.cuda.is_available():
        os.environ.setdefault("FLASHINFER_CUDA_ARCH_LIST", "9.0a")
    import flashinfer
    from flashinfer.jit import gen_single_decode_module

    yield
    if not torch.cuda.is_available():
        half = torch.float16
        module = gen_single_decode_module(half, half, half, 128, 128, 0, False, False)
        module.build(verbose=False)
        objects = sorted(module.ninja_path.parent.glob("*.o"))
        yield hashlib.sha256(b"".join(path.read_bytes() for path in objects)).hexdigest()[:16]
    torch.manual_seed(factor)
    q = torch.randn(32, 128, dtype=torch.float16, device="cuda")
    k, v = torch.randn(2, 512, 32, 128, dtype=torch.float16, device="cuda")
    result = flashinfer.single_decode_with_kv_cache(q, k, v)
    heads = q[:, None], k.transpose(0, 1), v.transpose(0, 1)
    expected = torch.nn.functional.scaled_dot_product_attention(*heads)[:, 0]
    torch.testing.assert_close(result, expected, atol=1e-2, rtol=1e-2)
    yield digest(result)


def deep_gemm(factor):
    import deep_gemm
    import torch

    yield
    if not torch.cuda.is_available():
        yield build_as_deep_gemm_does(deep_gemm.__path__[0])
    torch.manual_seed(factor)
    a, b = torch.randn(2, 1024, 1024, dtype=torch.bfloat16, device="cuda")
    result = torch.empty_like(a)
    deep_gemm.bf16_gemm_nt(a, b, result)
    torch.testing.assert_close(result, a @ b.T, atol=1, rtol=2e-2)
    yield digest(result)


def vllm_deep_gemm(factor):
    from vllm.third_party import deep_gemm
    from vllm.utils.deep_gemm import _deep_gemm_nvcc_path, _nvcc_version

    yield
    assert _nvcc_version(_deep_gemm_nvcc_path())  # Else vLLM would not use it.
    yield build_as_deep_gemm_does(deep_gemm.__path__[0])


def build_as_deep_gemm_does(package):
    """DeepGEMM cannot choose a kernel without a GPU. This has its headers, flags and variable."""
    import subprocess
    import tempfile
    from pathlib import Path

    nvcc = os.environ.get("DG_JIT_NVCC_COMPILER", "nvcc")
    assert "release" in subprocess.check_output(f"{nvcc} --version", shell=True, text=True)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kernel.cu").write_text(
            "#include <deep_gemm/impls/sm90_bf16_gemm.cuh>\n__global__ void kernel() {}\n"
        )
        command = (
            f"{nvcc} {directory}/kernel.cu --cubin --output-file {directory}/kernel.cubin"
            " --gpu-architecture=sm_90a -O3 --compiler-options=-fPIC --expt-relaxed-constexpr"
            " --compiler-options=-fconcepts --diag-suppress=39,161,174,177,186,940"
            " --ptxas-options=--register-usage-level=10"
            f" -std=c++20 --expt-extended-lambda --include-path {package}/include"
        )
        subprocess.run(command, shell=True, cwd=directory, check=True)
        return hashlib.sha256(Path(directory, "kernel.cubin").read_bytes()).hexdigest()


def helion_search(factor):
    global hl, torch  # Helion's kernels may have no closure.
    import helion
    import helion.language as hl
    import torch
    from helion.autotuner import FiniteSearch, LocalAutotuneCache

    on_gpu = torch.cuda.is_available()
    searches = []

    class Search(FiniteSearch):
        def autotune(self, **options):
            searches.append(self)
            if on_gpu:
                return super().autotune(**options)
            return self.configs[os.getpid() % len(self.configs)]  # As timings differ.

    def tuner(kernel, args, **options):
        configs = [helion.Config(block_sizes=[128 << shift]) for shift in range(4)]
        return LocalAutotuneCache(Search(kernel, args, configs))

    @helion.kernel(autotuner_fn=tuner, backend="triton" if on_gpu else "pallas")
    def double(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        for tile in hl.tile(x.size(0)):
            out[tile] = x[tile] * 2
        return out

    x = torch.ones(4096 * factor, device="cuda" if on_gpu else "cpu")
    yield
    config = double.autotune((x,), force=False)
    yield {"block_sizes": config.block_sizes, "searches": len(searches)}


def jax_step(factor):
    """A transformer's training step, with `factor` layers."""
    import jax
    import jax.numpy as jnp
    import numpy

    rng = numpy.random.default_rng(0)
    shapes = {"qkv": (128, 384), "out": (128, 128), "up": (128, 512), "down": (512, 128)}
    weights = [
        {name: rng.normal(0, 0.02, shape).astype("float32") for name, shape in shapes.items()}
        for _ in range(factor)
    ]
    batch = rng.normal(size=(2, 32, 128)).astype("float32")

    def loss(weights, x):
        for layer in weights:
            heads = jnp.split(jax.nn.standardize(x) @ layer["qkv"], 3, axis=-1)
            heads = [each.reshape(2, 32, 4, 32) for each in heads]
            attended = jax.nn.dot_product_attention(*heads, is_causal=True)
            x = x + attended.reshape(x.shape) @ layer["out"]
            x = x + jax.nn.gelu(jax.nn.standardize(x) @ layer["up"]) @ layer["down"]
        return jnp.mean(x**2)

    @jax.jit
    def step(weights, x):
        value, gradients = jax.value_and_grad(loss)(weights, x)
        return jax.tree.map(lambda weight, slope: weight - 0.1 * slope, weights, gradients), value

    jax.devices()
    yield
    weights, first = step(weights, batch)
    yield [float(first), float(step(weights, batch)[1])]


JOBS = [
    cuda_extension,
    light_extension,
    aot_inductor,
    flashinfer,
    deep_gemm,
    vllm_deep_gemm,
    helion_search,
    jax_step,
]


def main():
    jobs = {job.__name__: job for job in JOBS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--factor", type=int, default=3, help="changes what is compiled")
    args = parser.parse_args()
    steps = jobs[args.job](args.factor)
    next(steps)
    started = time.perf_counter()
    result = next(steps)
    print(json.dumps({"result": result, "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main()
