"""Tells the fingerprinter which parts of torch's objects decide how they behave."""

import ctypes
import dataclasses
import hashlib
from typing import Any

import torch

from kerncache._dependencies import reads
from kerncache._dependencies.fingerprint import PARTS_BY_CLASS
from kerncache._dependencies.instances import UncheckableError
from kerncache._tools.torch import internals
from kerncache._tools.torch.state import operators


def layout_of(tensor: Any) -> list[object]:
    with internals.C.DisableTorchFunction():
        return [tensor.dtype, tensor.device.type, str(tensor.shape), tensor.requires_grad]


def _tensor_parts(tensor: Any) -> list[object]:
    if isinstance(tensor, internals.fake_tensor.FakeTensor):
        return layout_of(tensor)
    attributes = {k: v for k, v in vars(tensor).items() if not k.startswith("_dynamo")}
    # A subclass that wraps other tensors has them among its attributes.
    wraps = hasattr(type(tensor), "__tensor_flatten__")
    with internals.C._DisableTorchDispatch(), internals.C.DisableTorchFunction():
        values = None if wraps or tensor.is_meta else _digest_of_values(tensor)
    return [layout_of(tensor), attributes, values]


def _digest_of_values(tensor: Any) -> object:
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise UncheckableError("it reads a sparse, quantized or nested tensor")
    if tensor.nbytes > reads.MAX_BYTES:
        raise UncheckableError(f"it reads a tensor of over {reads.MAX_BYTES >> 20} MiB")
    # As under torch.func, where a copy would be a wrapper with no memory of its own.
    with internals.C._DisableFuncTorch():
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    memory = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
    return tensor.stride(), hashlib.sha256(memory if dense.nbytes else b"").hexdigest()


def _operator_parts(op: Any) -> object:
    name = operators.foreign_name(op)
    return [str(op), name and [operators.interface_of(name), operators.formulas_of(name)]]


def _mesh_parts(mesh: Any) -> object:
    """Compiled code has the names of its process groups."""
    with internals.C._DisableTorchDispatch():
        ranks = mesh.mesh.tolist()
    groups = getattr(mesh, "_dim_group_names", None)
    return [mesh.device_type, ranks, mesh.mesh_dim_names, mesh.get_coordinate(), groups]


def _spec_parts(spec: Any) -> object:
    return [getattr(spec, field.name) for field in dataclasses.fields(spec)]


PARTS_BY_CLASS.update(
    {
        **dict.fromkeys(["torch.finfo", "torch.iinfo", "torch.Stream"], repr),
        **dict.fromkeys(["torch._ops.OpOverload", "torch._ops.OpOverloadPacket"], _operator_parts),
        "torch.Tensor": _tensor_parts,
        "torch._ops.HigherOrderOperator": lambda op: op.name(),
        "torch._library.custom_ops.CustomOpDef": lambda definition: definition._opoverload,
        "torch.distributed.device_mesh.DeviceMesh": _mesh_parts,
        "torch.distributed.distributed_c10d.ProcessGroup": lambda group: [
            group.group_name,
            group.rank(),
            group.size(),
        ],
        "torch.distributed.tensor._dtensor_spec.DTensorSpec": _spec_parts,
        "torch.library.Library": lambda library: library.ns,
    }
)
