"""GEMMs that differ only in their number of tokens form a *series*, which can share plans."""

from collections.abc import Hashable

from kerncache.gemm._signature import NO_FIELD, ConvSignature, Request, Signature, with_field

# The GEMMs of a series each get a plan of their own while they are this few.
FEW_SIZES = 8
# The tuning jobs that one process starts for a weight shape.
MAX_JOBS = 12


def series_of(s: Signature, open_field: int) -> Hashable:
    if isinstance(s, ConvSignature):
        return s._replace(batch=0, height=0, width=0)
    if open_field != NO_FIELD:
        return with_field(s, open_field, 0)
    # In attention every size and stride follows the sequence, but for the width of a head.
    return s.dtype, s.a_column_stride == 1, s.b_column_stride == 1, min(s.m, s.n, s.k)


def range_around(signature: Signature, open_field: int) -> Request:
    """Ranges end at 16, 64 and so on. From 4,096 they only double, as workspaces grow with them."""
    least, most = 1, 16
    while most < signature[open_field]:
        least, most = most + 1, most * (4 if most < 4096 else 2)
    return Request(with_field(signature, open_field, most), open_field, least)
