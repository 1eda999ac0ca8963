"""What a plan assumes of a GEMM, and the daemon's problem for it. The launcher fills it in."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from kerncache.gemm import _epilogues
from kerncache.v1 import tuner_pb2 as pb

MATMUL, CONV_WEIGHT_GRAD, GROUPS_OF_M, GROUPS_OF_K = range(4)
# The fields that a plan can leave open.
NO_FIELD, FIELD_M, FIELD_K = 0, 5, 7


class MatmulSignature(NamedTuple):
    operation: int
    gpu_model: int
    dtype: int
    may_lose_precision: int
    batch: int
    m: int
    n: int
    k: int
    a_batch_stride: int
    a_row_stride: int
    a_column_stride: int
    a_misaligned: int
    b_batch_stride: int
    b_row_stride: int
    b_column_stride: int
    b_misaligned: int
    bias: int
    activation: int = 0  # Or the number of an epilogue.
    groups: int = 0
    # The rest are 0 without scales.
    fp8_b_dtype: int = 0
    output_dtype: int = 0
    scaling: int = 0
    fast_accumulation: int = 0
    has_a_scale_strides: int = 0
    a_scales_batch_stride: int = 0
    a_scales_row_stride: int = 0
    a_scales_column_stride: int = 0
    a_scales_misaligned: int = 0
    has_b_scale_strides: int = 0
    b_scales_batch_stride: int = 0
    b_scales_row_stride: int = 0
    b_scales_column_stride: int = 0
    b_scales_misaligned: int = 0


class ConvSignature(NamedTuple):
    operation: int
    gpu_model: int
    dtype: int
    may_lose_precision: int
    batch: int
    height: int
    width: int
    in_channels: int
    out_channels: int
    filter_height: int
    filter_width: int
    stride_y: int
    stride_x: int
    padding_y: int
    padding_x: int
    dilation_y: int
    dilation_x: int
    channels_last: int


Signature = MatmulSignature | ConvSignature


def read(fields: Sequence[int]) -> Signature:
    if fields[0] == CONV_WEIGHT_GRAD:
        return ConvSignature(*fields[: len(ConvSignature._fields)])
    return MatmulSignature(*fields)


def with_field(signature: Signature, field: int, value: int) -> Signature:
    return read([*signature[:field], value, *signature[field + 1 :]])


class Request(NamedTuple):
    """For all signatures whose open field lies between `least` and its own."""

    signature: Signature
    open_field: int = NO_FIELD
    least: int = 0

    @staticmethod
    def only(signature: Signature, open_field: int) -> "Request":
        """A fixed size is a range of one."""
        return Request(signature, open_field, signature[open_field] if open_field else 0)

    @property
    def is_range(self) -> bool:
        return self != Request.only(self.signature, self.open_field)

    def covers(self, other: "Request") -> bool:
        if not self.open_field:
            return self == other
        size, most = other.signature[self.open_field], self.signature[self.open_field]
        same = with_field(other.signature, self.open_field, most) == self.signature
        return same and self.least <= size <= most

    def problem(self) -> pb.Problem:
        s = self.signature
        is_fp32 = s.dtype == pb.Problem.FP32
        problem = pb.Problem(
            dtype=pb.Problem.DataType.Name(s.dtype),
            allow_tf32=bool(s.may_lose_precision) and is_fp32,
            allow_reduced_precision_reduction=bool(s.may_lose_precision) and not is_fp32,
        )
        if isinstance(s, ConvSignature):
            problem.conv2d_weight_grad.CopyFrom(_conv(s))
        else:
            problem.matmul.CopyFrom(_matmul(s))
            if self.is_range:
                setattr(problem.matmul, f"least_{s._fields[self.open_field]}", self.least)
        return problem

    def __str__(self) -> str:
        s = self.signature
        dtype = pb.Problem.DataType.Name(s.dtype).lower()
        if isinstance(s, ConvSignature):
            image = f"{s.batch}x{s.in_channels}x{s.height}x{s.width}"
            filters = f"{s.out_channels}x{s.filter_height}x{s.filter_width}"
            return f"conv2d-wgrad {image} {dtype} filters={filters}"
        sizes = [
            f"{self.least}.." * (self.is_range and field == self.open_field) + str(s[field])
            for field in range(FIELD_M, FIELD_K + 1)
        ]
        layout = "".join(
            "n" if each == 1 else "t" for each in (s.a_column_stride, s.b_column_stride)
        )
        words = ["x".join(sizes), dtype, layout]
        words += [f"batch={s.batch}"] * (s.batch > 1)
        words += [f"{'k-' * (s.operation == GROUPS_OF_K)}groups={s.groups}"] * (s.groups > 0)
        words += [f"scaling={pb.Matmul.Fp8.Scaling.Name(s.scaling).lower()}"] * (s.fp8_b_dtype > 0)
        return " ".join(words + ["+bias"] * s.bias)


def _operand(s: MatmulSignature, name: str) -> pb.Matmul.Operand:
    strides = ("batch_stride", "row_stride", "column_stride")
    return pb.Matmul.Operand(
        **{stride: getattr(s, f"{name}_{stride}") for stride in strides},
        misaligned=bool(getattr(s, f"{name}_misaligned")),
    )


def _matmul(s: MatmulSignature) -> pb.Matmul:
    matmul = pb.Matmul(
        m=s.m,
        n=s.n,
        k=s.k,
        batch=s.batch,
        a=_operand(s, "a"),
        b=_operand(s, "b"),
        bias=bool(s.bias),
        m_groups=s.groups * (s.operation == GROUPS_OF_M),
        k_groups=s.groups * (s.operation == GROUPS_OF_K),
    )
    if s.activation < _epilogues.FIRST_NUMBER:
        matmul.activation = cast("pb.Matmul.Activation", s.activation)
    else:
        matmul.epilogue.extend(_epilogues.steps_of(s.activation))
    if s.fp8_b_dtype:
        fp8 = pb.Matmul.Fp8(
            scaling=pb.Matmul.Fp8.Scaling.Name(s.scaling),
            a_scales=_operand(s, "a_scales") if s.has_a_scale_strides else None,
            b_scales=_operand(s, "b_scales") if s.has_b_scale_strides else None,
            b_dtype=pb.Problem.DataType.Name(s.fp8_b_dtype),
            output_dtype=pb.Problem.DataType.Name(s.output_dtype),
            fast_accumulation=bool(s.fast_accumulation),
        )
        matmul.fp8.CopyFrom(fp8)
    return matmul


def _conv(s: ConvSignature) -> pb.Conv2dWeightGrad:
    size = pb.Conv2dWeightGrad.Size
    return pb.Conv2dWeightGrad(
        batch=s.batch,
        in_channels=s.in_channels,
        out_channels=s.out_channels,
        input=size(height=s.height, width=s.width),
        filter=size(height=s.filter_height, width=s.filter_width),
        stride=size(height=s.stride_y, width=s.stride_x),
        padding=size(height=s.padding_y, width=s.padding_x),
        dilation=size(height=s.dilation_y, width=s.dilation_x),
        channels_last=bool(s.channels_last),
    )
