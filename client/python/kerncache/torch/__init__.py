"""The daemon's GEMMs as PyTorch operators.

They work under autograd, autocast, torch.compile and CUDA graphs, on the current stream. Whatever
the daemon cannot serve, and everything when there is none, is computed by PyTorch.
"""

from kerncache.gemm._plan_cache import configure
from kerncache.torch._conv import conv2d_weight_grad
from kerncache.torch._grouped import grouped_mm, scaled_grouped_mm
from kerncache.torch._inductor import offer_to_inductor
from kerncache.torch._matmul import linear, mm
from kerncache.torch._mlp import gated_mlp, mlp
from kerncache.torch._scaled import scaled_mm

__all__ = [
    "configure",
    "conv2d_weight_grad",
    "gated_mlp",
    "grouped_mm",
    "linear",
    "mlp",
    "mm",
    "offer_to_inductor",
    "scaled_grouped_mm",
    "scaled_mm",
]
