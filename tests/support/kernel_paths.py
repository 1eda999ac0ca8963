"""A problem and a config for each path through the kernels."""

from kerncache.gemm import Config, Conv2dWeightGrad, Matmul, Problem

from support import epilogues


def every_family():
    yield from dense()
    yield from scaled()
    yield from grouped()
    yield from fused()


def dense():

    def matmul(m, n, k, dtype="BF16", **rest):
        return Problem(
            dtype=dtype, allow_tf32=True, matmul=Matmul(m=m, n=n, k=k, bias=True, **rest)
        )

    def gradient(channels, channels_last):
        sizes = {"input": (9, 11), "filter": (3, 2), "padding": (1, 2)}
        sizes = {
            name: {"height": height, "width": width} for name, (height, width) in sizes.items()
        }
        conv = Conv2dWeightGrad(
            batch=3, in_channels=channels, out_channels=24, channels_last=channels_last, **sizes
        )
        return Problem(dtype="FP16", conv2d_weight_grad=conv)

    def wgmma(m, n, k=64, **rest):
        return Config(family="WGMMA", block_m=m, block_n=n, block_k=k, **rest)

    mma = Config(block_m=32, block_n=32, block_k=32, split_k=2)
    columns = Matmul.Operand(row_stride=1, column_stride=136)
    yield matmul(130, 70, 203), mma
    yield matmul(130, 72, 200, a=columns), mma
    yield Problem(dtype="FP32", matmul=Matmul(m=130, n=70, k=200, a=columns)), mma
    yield gradient(3, channels_last=False), mma
    yield gradient(8, channels_last=True), mma
    yield gradient(64, channels_last=False), wgmma(64, 192, split_k=2)
    yield gradient(64, channels_last=True), wgmma(64, 128, cluster_n=2)
    yield matmul(300, 264, 200), wgmma(128, 256, cluster_m=2)
    yield matmul(136, 264, 72, batch=40), wgmma(128, 256)
    yield matmul(100, 200, 72, batch=70), wgmma(128, 88, swap_operands=True)
    yield matmul(130, 71, 203), wgmma(64, 48, cluster_n=2)
    yield matmul(100, 72, 136, batch=80), wgmma(64, 32, ping_pong=True, num_stages=3)
    yield matmul(130, 72, 200, a=columns), wgmma(192, 64, split_k=2)
    yield matmul(5, 200, 520), wgmma(64, 8, swap_operands=True, split_k=4, cluster_k=2)
    yield matmul(130, 70, 200, "FP32"), wgmma(128, 64, 32, cluster_k=2)


def fp8(m, n, k, scaling, fast=False, out="BF16", **rest):
    scales = Matmul.Fp8(scaling=scaling, fast_accumulation=fast, output_dtype=out)
    return Problem(dtype="E4M3", matmul=Matmul(m=m, n=n, k=k, fp8=scales, **rest))


def scaled():
    def tile(m, n, k=128, **rest):
        return Config(family="FP8", block_m=m, block_n=n, block_k=k, **rest)

    yield fp8(300, 272, 400, "BLOCK"), tile(128, 128, cluster_m=2, num_stages=3)
    yield fp8(70, 136, 656, "BLOCK"), tile(64, 64, num_stages=2)
    yield fp8(520, 1800, 144, "BLOCK", bias=True), tile(128, 64)  # Some blocks get two tiles.
    yield fp8(1100, 1600, 272, "ROW"), tile(64, 128, swap_operands=True)
    yield fp8(300, 400, 256, "BLOCK", out="FP16", bias=True), tile(128, 160)
    yield fp8(9, 272, 1040, "BLOCK"), tile(64, 16, swap_operands=True, cluster_k=2)
    yield fp8(70, 130, 530, "ROW", out="FP32", bias=True), tile(64, 48, split_k=2)
    yield fp8(200, 264, 144, "ROW", fast=True), tile(64, 96, ping_pong=True)
    yield fp8(140, 264, 272, "TENSOR", fast=True), tile(128, 256)


def grouped():
    def matmul(m, n, k, **rest):
        return Problem(dtype="BF16", matmul=Matmul(m=m, n=n, k=k, **rest))

    def tile(m, n, k=64, **rest):
        return Config(family="GROUPED", block_m=m, block_n=n, block_k=k, **rest)

    columns = Matmul.Operand(row_stride=1, column_stride=136)
    rows = Matmul.Operand(row_stride=72, column_stride=1)
    yield matmul(500, 264, 72, m_groups=5), tile(128, 256, cluster_m=2)
    yield matmul(90, 136, 136, m_groups=40), tile(64, 16, swap_operands=True)
    yield matmul(130, 70, 72, m_groups=2, a=columns), tile(64, 32, ping_pong=True)
    yield matmul(130, 72, 400, k_groups=5, a=columns, b=rows), tile(128, 64, cluster_n=2)
    yield fp8(400, 256, 272, "BLOCK", m_groups=4), tile(128, 128, 128, cluster_n=2)
    yield fp8(900, 1040, 272, "BLOCK", m_groups=9), tile(128, 64, 128, num_stages=3)
    yield fp8(70, 72, 528, "ROW", k_groups=4), tile(64, 40, 128)


def fused():
    def path(name, m, n, block_m, block_n, dtype="BF16", **rest):
        matmul = Matmul(m=m, n=n, k=136, epilogue=epilogues.parse(epilogues.USUAL[name]))
        config = Config(family="FUSED", block_m=block_m, block_n=block_n, block_k=64, **rest)
        return Problem(dtype=dtype, matmul=matmul), config

    yield path("swiglu", 300, 392, 128, 192, ping_pong=True)
    yield path("swiglu_backward", 130, 200, 128, 64, cluster_n=2)
    yield path("gelu", 5, 24, 64, 32, "FP16")
    yield path("gelu_backward", 333, 104, 128, 80, cluster_m=2)
    yield path("scaled_residual", 200, 72, 192, 40)
