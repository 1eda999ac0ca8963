"""Gives stored code the line numbers of the reader's source, in which comments may differ."""

import dis
import sys
from types import CodeType

from kerncache._tools.torch import internals

# Before Python 3.11, the table of lines is a part of a frame's key instead.
CAN_MOVE = sys.version_info >= (3, 11)


def offset_of(code: CodeType, line: int) -> int | None:
    """Of the first instruction on that line. Unlike the line, it survives a new comment."""
    return next((start for start, _, each in code.co_lines() if each == line), None)


def line_at(code: CodeType, offset: int | None) -> int:
    found = (line for start, end, line in code.co_lines() if offset in range(start, end))
    return next(found, None) or code.co_firstlineno


def moved(generated: CodeType, makers_table: bytes, live: CodeType) -> CodeType:
    """`generated` is what Dynamo made of code that equals `live`, but had that table of lines."""
    place = {"co_filename": live.co_filename, "co_firstlineno": live.co_firstlineno}
    code = generated.replace(co_name=live.co_name, **place)  # type: ignore[arg-type]
    if sys.version_info < (3, 11):
        return code
    code = code.replace(co_qualname=live.co_qualname)
    if makers_table == live.co_linetable:
        return code
    makers = live.replace(co_linetable=makers_table)
    positions = dict(zip(makers.co_positions(), live.co_positions(), strict=True))
    lines = {old[0]: new[0] for old, new in positions.items()}
    table, add = internals.bytecode.linetable_311_writer(live.co_firstlineno)
    for old in code.co_positions():
        add(dis.Positions(*positions.get(old, [lines.get(old[0])])), 1)
    return code.replace(co_linetable=bytes(table))
