"""Tables of timings that all workers share, so that all of them pick the same winner.

A candidate that failed has null for a timing. The failure may have been its maker's alone, such as
a lack of memory, so each worker tries it again, without waiting for the others.
"""

import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from kerncache._hashing import config_hash
from kerncache._hooks.wrapping import Hook
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Files, Item, Kind, session
from kerncache._tools.torch.collectives import may_lease
from kerncache.v1 import cache_pb2 as pb

# Milliseconds by candidate: a number, or a list of quantiles.
Table = dict[str, Any]

_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_DTYPE_OR_DEVICE = re.compile(r"'(torch\.\w+|cuda|cpu)'")


def timing_kind(hook: Hook, switch: Callable[[], bool] = lambda: True) -> Kind:
    return Kind("autotune", [hook], switch, may_lease=may_lease, making=pb.TUNING)


def hide_strings(value: object) -> str:
    """Shows a kernel's arguments in a key's field. Text could be secret, so it is hashed."""

    def hide(string: re.Match[str]) -> str:
        is_known = _DTYPE_OR_DEVICE.fullmatch(string[0])
        return string[0] if is_known else f"<text {config_hash(string[0])[:10]}>"

    return _STRING.sub(hide, repr(value))


def succeeded(timing: Any) -> bool:
    if isinstance(timing, list | tuple):
        return bool(timing) and all(map(succeeded, timing))
    return isinstance(timing, int | float) and math.isfinite(timing)


def shared_timings(
    kind: Kind,
    describe: Callable[[], Item],
    wanted: Collection[str],
    measure: Callable[[set[str]], Mapping[str, Any]] | None,
    try_out: Callable[[Table], None] = lambda table: None,
) -> Table | None:
    """Returns a table with all `wanted` candidates, having `measure` time those that nobody has.

    A stored timing stands, unless `try_out` raises for a complete table. Without `measure`, this
    never waits, and returns None if a candidate has never been tried.
    """
    table: Table = {}
    with session.lookup(kind, describe) as lookup:
        for files in lookup.candidates(lease=measure is not None):
            try:
                table |= _decode(files)
                if all(name in table for name in wanted):
                    try_out(table)
                    lookup.accept()
                    break
                lookup.reject("it lacks the timings of some candidates")
            except Exception as error:
                table = {}
                lookup.fail(error)
        if measure is None:
            timings = ((n, math.inf if table[n] is None else table[n]) for n in wanted)
            return dict(timings) if lookup.hit else None

        untimed = {name for name in wanted if table.get(name) is None}
        measured = measure(untimed) if untimed else {}
        updated = table | {name: ms if succeeded(ms) else None for name, ms in measured.items()}
        if updated != table and any(updated[name] is not None for name in wanted):
            with warn_on_error("saving timings"):
                content = json.dumps(updated, allow_nan=False).encode()
                lookup.publish(Artifact({"": content}), lookup.stored_cost if table else 0.0)
        return table | dict(measured)


def _decode(files: Files) -> Table:
    table: Table = json.loads(files[""])
    if not all(timing is None or succeeded(timing) for timing in table.values()):
        raise ValueError("it holds something other than timings")
    return table
