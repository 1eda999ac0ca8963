"""Turns a formula into an epilogue's steps, and gives each epilogue a number for signatures."""

import dataclasses
from collections.abc import Callable

from kerncache._hashing import config_hash
from kerncache.v1 import tuner_pb2 as pb

# A signature has one field for an activation or an epilogue, whose numbers begin here.
FIRST_NUMBER = 1 << 60

_steps_by_number: dict[int, list[pb.EpilogueStep]] = {}


@dataclasses.dataclass(frozen=True)
class Value:
    """One value of an epilogue that is being written. Using it adds a step."""

    steps: list[pb.EpilogueStep]
    number: int = 0

    def then(self, operation: str, *others: "Value | float") -> "Value":
        """Applies an operation of `EpilogueStep` to this value and the others."""
        operands = [self, *map(self._as_value, others)]
        return self._add(
            pb.EpilogueStep(operation=operation, operands=[x.number for x in operands])
        )

    def load(self, kind: str) -> "Value":
        """Returns the next input: a "TILE", a "ROW" or a "COLUMN"."""
        return self._add(pb.EpilogueStep(operation=f"LOAD_{kind}"))

    def __add__(self, other: "Value | float") -> "Value":
        return self.then("ADD", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self.then("MULTIPLY", other)

    def __rsub__(self, other: float) -> "Value":
        return self._as_value(other).then("SUBTRACT", self)

    def _as_value(self, value: "Value | float") -> "Value":
        if isinstance(value, Value):
            return value
        return self._add(pb.EpilogueStep(operation="CONSTANT", constant=value))

    def _add(self, step: pb.EpilogueStep) -> "Value":
        self.steps.append(step)
        return Value(self.steps, len(self.steps))


def register(formula: Callable[[Value], object]) -> int:
    """`formula` gets the element of the product. Equal steps have one number in every process."""
    formula(product := Value([]))
    digest = config_hash(pb.Matmul(epilogue=product.steps).SerializeToString())
    _steps_by_number[number := FIRST_NUMBER + int(digest[:15], 16)] = product.steps
    return number


def steps_of(number: int) -> list[pb.EpilogueStep]:
    return _steps_by_number[number]
