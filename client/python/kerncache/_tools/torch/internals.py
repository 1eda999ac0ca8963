"""What older releases of torch have under another name, or not at all."""

import torch


def torch_is_before(major: int, minor: int) -> bool:
    return tuple(map(int, torch.__version__.split(".")[:2])) < (major, minor)


def unless_torch(major: int, minor: int) -> str | None:
    """What a Hook needs, if torch is older than this."""
    return f"torch {major}.{minor}" if torch_is_before(major, minor) else None


_AUTOGRAD = "torch._functorch._aot_autograd"

# The module and the method that turn a stored result of AOTAutograd's into a function.
LOAD_AOT_RESULT = (
    (f"{_AUTOGRAD}.autograd_cache", "GenericAOTAutogradCacheEntry.wrap_post_compile")
    if torch_is_before(2, 10)
    else (f"{_AUTOGRAD}.aot_autograd_result", "GenericAOTAutogradResult.wrap_post_compile")
)


def fp32_precision(backend: str, operation: str) -> str:
    """As `torch.backends.BACKEND.OPERATION.fp32_precision`, which came with torch 2.9."""
    settings = getattr(torch.backends, backend)
    if not torch_is_before(2, 9):
        return str(getattr(settings, operation).fp32_precision)
    if operation == "matmul":
        return torch.get_float32_matmul_precision()
    return "tf32" if settings.allow_tf32 else "ieee"
