"""What the native dispatcher knows of a GEMM, and the daemon's problem for it."""

from typing import NamedTuple

from kerncache.v1 import tuner_pb2 as pb

MATMUL, CONV_WEIGHT_GRAD, SCALED, GROUPS_OF_M, GROUPS_OF_K = range(5)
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
    unused: int = 0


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


class Fp8OrGroupedSignature(NamedTuple):
    operation: int
    gpu_model: int
    dtype: int
    fp8_b_dtype: int  # 0 without scales.
    groups: int
    m: int
    n: int
    k: int
    output_dtype: int
    a_row_stride: int
    a_column_stride: int
    scaling: int
    b_batch_stride: int
    b_row_stride: int
    b_column_stride: int
    fast_accumulation: int
    bias: int
    unused: int = 0


Signature = MatmulSignature | ConvSignature | Fp8OrGroupedSignature


def read(fields: list[int]) -> Signature:
    if fields[0] == MATMUL:
        return MatmulSignature(*fields)
    return (ConvSignature if fields[0] == CONV_WEIGHT_GRAD else Fp8OrGroupedSignature)(*fields)


def with_field(signature: Signature, field: int, value: int) -> Signature:
    return read([*signature[:field], value, *signature[field + 1 :]])


class Request(NamedTuple):
    """For one signature, or for all whose open field lies between `least` and its own."""

    signature: Signature
    open_field: int = NO_FIELD
    least: int = 0

    def problem(self) -> pb.Problem:
        s = self.signature
        may_lose_precision = not isinstance(s, Fp8OrGroupedSignature) and bool(s.may_lose_precision)
        problem = pb.Problem(
            dtype=pb.Problem.DataType.Name(s.dtype),
            allow_tf32=may_lose_precision and s.dtype == pb.Problem.FP32,
            allow_reduced_precision_reduction=may_lose_precision,
        )
        if isinstance(s, ConvSignature):
            problem.conv2d_weight_grad.CopyFrom(_conv(s))
        else:
            problem.matmul.CopyFrom(
                _matmul(s) if isinstance(s, MatmulSignature) else _fp8_or_grouped(s)
            )
            problem.matmul.least_m = self.least if self.open_field == FIELD_M else 0
            problem.matmul.least_k = self.least if self.open_field == FIELD_K else 0
        return problem

    def __str__(self) -> str:
        s = self.signature
        dtype = pb.Problem.DataType.Name(s.dtype).lower()
        if isinstance(s, ConvSignature):
            image = f"{s.batch}x{s.in_channels}x{s.height}x{s.width}"
            filters = f"{s.out_channels}x{s.filter_height}x{s.filter_width}"
            return f"conv2d-wgrad {image} {dtype} filters={filters}"
        sizes = [
            f"{self.least}..{s[field]}" if field == self.open_field else str(s[field])
            for field in range(FIELD_M, FIELD_K + 1)
        ]
        layout = "".join(
            "n" if each == 1 else "t" for each in (s.a_column_stride, s.b_column_stride)
        )
        words = ["x".join(sizes), dtype, layout]
        if isinstance(s, MatmulSignature):
            words += [f"batch={s.batch}"] * (s.batch > 1)
        else:
            words += [f"{'k-' * (s.operation == GROUPS_OF_K)}groups={s.groups}"] * (s.groups > 0)
            scaling = pb.Matmul.Fp8.Scaling.Name(s.scaling).lower()
            words += [f"scaling={scaling}"] * (s.fp8_b_dtype > 0)
        return " ".join(words + ["+bias"] * s.bias)


def _matmul(s: MatmulSignature) -> pb.Matmul:
    def operand(batch: int, row: int, column: int, misaligned: int) -> pb.Matmul.Operand:
        return pb.Matmul.Operand(
            batch_stride=batch, row_stride=row, column_stride=column, misaligned=bool(misaligned)
        )

    a = operand(s.a_batch_stride, s.a_row_stride, s.a_column_stride, s.a_misaligned)
    b = operand(s.b_batch_stride, s.b_row_stride, s.b_column_stride, s.b_misaligned)
    return pb.Matmul(m=s.m, n=s.n, k=s.k, batch=s.batch, a=a, b=b, bias=bool(s.bias))


def _fp8_or_grouped(s: Fp8OrGroupedSignature) -> pb.Matmul:
    operand = pb.Matmul.Operand
    matmul = pb.Matmul(
        m=s.m,
        n=s.n,
        k=s.k,
        a=operand(row_stride=s.a_row_stride, column_stride=s.a_column_stride),
        b=operand(
            batch_stride=s.b_batch_stride,
            row_stride=s.b_row_stride,
            column_stride=s.b_column_stride,
        ),
        bias=bool(s.bias),
        m_groups=s.groups * (s.operation == GROUPS_OF_M),
        k_groups=s.groups * (s.operation == GROUPS_OF_K),
    )
    if s.fp8_b_dtype:
        fp8 = pb.Matmul.Fp8(
            scaling=pb.Matmul.Fp8.Scaling.Name(s.scaling),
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
