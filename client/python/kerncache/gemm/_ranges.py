"""Plans that leave the number of tokens open."""

from kerncache.v1 import tuner_pb2 as pb

# GEMMs that differ only in their tokens each get a plan of their own while they are this few.
FEW_SIZES = 8


def bounds_around(size: int) -> tuple[int, int]:
    """Ranges end at 16, 64 and so on. From 4,096 they only double, as workspaces grow with them."""
    least, most = 1, 16
    while most < size:
        least, most = most + 1, most * (4 if most < 4096 else 2)
    return least, most


def evaluate(formula: pb.Plan.Formula, size: int) -> int:
    value = max(-(-size // formula.divisor) * formula.multiplier + formula.addend, 0)
    return min(value, formula.limit or value)
