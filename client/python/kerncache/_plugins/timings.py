"""Tables of timings that all workers share, so that all of them pick the same winner."""

import contextlib
import json
import time
from collections.abc import Callable, Collection, Mapping

from kerncache._report import forgiving
from kerncache._session import Item, session

Table = dict[str, float]


def shared_timings(
    item: Item,
    wanted: Collection[str],
    measure: Callable[[set[str]], Mapping[str, float]] | None,
) -> Table | None:
    """Returns a table with all `wanted` candidates, having `measure` time those that nobody has.

    A stored timing stands. Without `measure`, this never waits, and returns None if one is missing.
    """
    table: Table = {}
    cost = 0.0
    with contextlib.ExitStack() as leases:
        for value in session.candidates(item, leases if measure else None):
            with forgiving("loading timings"):
                table |= {name: float(ms) for name, ms in json.loads(value.files[""]).items()}
                cost = value.entry.cost.ToMilliseconds() / 1000
            if all(name in table for name in wanted):
                return table
        if measure is None:
            return None
        started = time.monotonic()
        table = {**measure(set(wanted) - table.keys()), **table}
        with forgiving("saving timings"):
            session.put(item, {"": json.dumps(table).encode()}, cost + time.monotonic() - started)
        return table
