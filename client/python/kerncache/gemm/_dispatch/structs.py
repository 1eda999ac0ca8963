"""The structs of native/interface.h, and a plan in that form."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import POINTER, c_char, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_uint64
from typing import Any

from kerncache.v1 import tuner_pb2 as pb

Signature = c_int64 * 18

_NO_LIMIT = (1 << 63) - 1


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


@functools.cache
def _list_of(item: Any) -> Any:
    fields = [("items", POINTER(item)), ("count", c_size_t)]
    return type("List", (ctypes.Structure,), {"_fields_": fields})


def _list(item: Any, values: Sequence[object]) -> Any:
    """Like all that ctypes makes, it keeps alive what it points to."""
    return _list_of(item)((item * len(values))(*values), len(values))


class Usage(ctypes.Structure):
    _fields_ = (("signature", Signature), *_fields(c_int64, "open_field calls served"))


class Formula(ctypes.Structure):
    _fields_ = _fields(c_int64, "divisor multiplier addend limit")


class Word(ctypes.Structure):
    _fields_ = (("argument_offset", c_uint64), ("value", Formula))


class TensorMap(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "data_type rank swizzle l2_promotion is_im2col"),
        *_fields(c_int32 * 3, "lower_corner upper_corner"),
        *_fields(c_uint32 * 5, "box element_strides"),
        *_fields(c_uint64 * 5, "sizes strides"),
        *_fields(Formula, "open_size open_box"),
    )


class Patch(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint64, "argument_offset buffer buffer_offset"),
        ("tensor_map", POINTER(TensorMap)),
    )


class Step(ctypes.Structure):
    _fields_ = (
        *_fields(c_char_p, "cubin entry_point"),
        ("grid", Formula),
        *_fields(c_uint32, "block cluster shared_memory early_start"),
        ("argument", _list_of(c_char)),
        ("words", _list_of(Word)),
        ("patches", _list_of(Patch)),
    )


class Plan(ctypes.Structure):
    _fields_ = (("steps", _list_of(Step)), *_fields(c_int64, "workspace_size eager_only on_trial"))


def convert(plan: pb.Plan, eager_only: bool, on_trial: bool) -> Plan:
    """Takes a plan that is known to be understood."""
    workspace = [need.size for need in plan.requirements if need.buffer == pb.Plan.WORKSPACE]
    steps = _list(Step, [_step(step) for step in plan.steps])
    return Plan(steps, sum(workspace), eager_only, on_trial)


@functools.cache
def _interned(cubin: bytes) -> bytes:
    return cubin


def _formula(formula: pb.Plan.Formula, otherwise: int = 0) -> Formula:
    if not formula.divisor:
        return Formula(1, 0, otherwise, _NO_LIMIT)
    return Formula(formula.divisor, formula.multiplier, formula.addend, formula.limit or _NO_LIMIT)


def _step(step: pb.Plan.Step) -> Step:
    words = [Word(word.argument_offset, _formula(word.value)) for word in step.open_words]
    return Step(
        _interned(step.cubin),
        step.entry_point.encode(),
        _formula(step.open_grid, step.grid),
        step.block,
        step.cluster,
        step.shared_memory,
        step.early_start,
        _list(c_char, step.argument),
        _list(Word, words),
        _list(Patch, [_patch(patch) for patch in step.patches]),
    )


def _patch(patch: pb.Plan.Patch) -> Patch:
    converted = Patch(patch.argument_offset, patch.buffer - pb.Plan.A, patch.buffer_offset)
    if patch.HasField("tensor_map"):
        converted.tensor_map = ctypes.pointer(_tensor_map(patch.tensor_map))
    return converted


def _tensor_map(recipe: pb.Plan.TensorMap) -> TensorMap:
    im2col = recipe.im2col
    return TensorMap(
        data_type=recipe.data_type,
        rank=len(recipe.sizes),
        swizzle=recipe.swizzle,
        l2_promotion=recipe.l2_promotion,
        is_im2col=recipe.HasField("im2col"),
        lower_corner=tuple(im2col.lower_corner),
        upper_corner=tuple(im2col.upper_corner),
        box=tuple(recipe.box),
        element_strides=tuple(im2col.element_strides) or (1,) * len(recipe.sizes),
        sizes=tuple(recipe.sizes),
        strides=tuple(recipe.strides),
        open_size=_formula(recipe.open_size, recipe.sizes[1]),
        open_box=_formula(recipe.open_box, recipe.box[1]),
    )
