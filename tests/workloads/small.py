"""A worker that compiles a small function. Its options each bring out one trait of real jobs."""

import argparse
import json

import torch
from torch._dynamo.utils import counters


def scaled_sum(x):
    return (x * 3).sum()


def square(x):
    """Inductor generates no kernel for this, and so spends no time in a compiler."""
    return x @ x


def build_tiny_objects():
    """Goes the way of Inductor's kernels and of its probes, without their large headers."""
    from torch._inductor.codecache import CppCodeCache
    from torch._inductor.cpu_vec_isa import invalid_vec_isa, supported_vec_isa_list

    supported_vec_isa_list.clear()  # Else it would try each of them first.
    assert CppCodeCache.load('extern "C" int answer() { return 42; }').answer() == 42
    assert invalid_vec_isa.check_build("int probe;")


def product(x):
    return torch.bmm(x, x).relu()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--strided", action="store_true")
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--kernel", action="store_true", help="have Inductor generate a kernel")
    parser.add_argument("--transpose", action="store_true", help="as an edit of the model")
    parser.add_argument("--objects", action="store_true", help="build tiny C++ objects too")
    parser.add_argument("--gemm", action="store_true", help="tune a matrix product")
    parser.add_argument("--cache-dit", type=json.loads, help="arguments of set_compile_configs")
    parser.add_argument("--enable", action="store_true", help="call kerncache.enable()")
    parser.add_argument("--loader", action="store_true", help="then fork a DataLoader's children")
    args = parser.parse_args()

    if args.enable:
        import kerncache

        kerncache.enable()
    if args.cache_dit is not None:
        import cache_dit

        cache_dit.set_compile_configs(**args.cache_dit)

    torch.manual_seed(0)
    torch.set_default_device("cuda" if torch.cuda.is_available() and not args.loader else "cpu")
    shape = (2, args.size, args.size) if args.gemm else (args.size,) * (2 - args.kernel)
    x = torch.rand(shape, dtype=getattr(torch, args.dtype))
    if args.strided:
        x = x.repeat_interleave(2, -1)[..., ::2]
    function = product if args.gemm else scaled_sum if args.kernel else square
    if args.transpose:
        function = lambda x: x.t() @ x  # noqa: E731
    mode = "max-autotune-no-cudagraphs" if args.gemm else None
    compiled = torch.compile(function, dynamic=args.dynamic, mode=mode)
    torch.testing.assert_close(compiled(x), function(x), rtol=1e-2, atol=1e-3)

    if args.objects:
        build_tiny_objects()
    if args.loader:
        for _ in range(3):
            loader = torch.utils.data.DataLoader(
                range(8), num_workers=2, multiprocessing_context="fork", timeout=60
            )
            assert sum(loader) == 28
        torch.testing.assert_close(compiled(x.double()), function(x.double()))

    print(json.dumps({**counters["inductor"], **counters["aot_autograd"], "torch": torch.__file__}))


if __name__ == "__main__":
    main()
