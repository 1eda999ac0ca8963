"""What Dynamo counts and reports while it traces, which a hit repeats.

A test that forbids graph breaks must fail on its second run too.
"""

import collections
import contextlib
import dataclasses
import os
import re
import string
import traceback
from collections.abc import Iterator

from torch.utils.hooks import RemovableHandle

from kerncache._tools.torch import internals

# Shorter values of variables are words and numbers that any message may have.
_MIN_SECRET = 6


@dataclasses.dataclass
class Reports:
    # By group and name, as in Dynamo's `counters`.
    counts: collections.Counter[tuple[str, str]]
    # Each with the stack of the user's code.
    graph_breaks: list[tuple[str, list[traceback.FrameSummary]]]
    # How many hooks were registered. Each takes a number, which later frames' guards compare.
    hooks: int

    @classmethod
    def so_far(cls) -> "Reports":
        counts = {
            (group, name): count
            for group, counter in internals.dynamo_utils.counters.items()
            for name, count in counter.items()
            # A hit loads the graphs, and that is counted by itself.
            if isinstance(name, str)
            and group != "inductor"
            and not name.startswith("autograd_cache")
        }
        breaks = internals.dynamo_utils.graph_break_reasons
        reasons = [(each.reason, each.user_stack) for each in breaks]
        return cls(collections.Counter(counts), reasons, RemovableHandle.next_id)

    def since(self, earlier: "Reports") -> "Reports":
        """A message may quote the job's constants, so variables' values give way to their names."""
        counts = self.counts - earlier.counts
        breaks = self.graph_breaks[len(earlier.graph_breaks) :]
        return Reports(
            collections.Counter({(group, _hide(name)): n for (group, name), n in counts.items()}),
            [(_hide(reason), list(stack)) for reason, stack in breaks],
            self.hooks - earlier.hooks,
        )

    def repeat(self) -> None:
        for (group, name), count in self.counts.items():
            internals.dynamo_utils.counters[group][_reveal(name)] += count
        for reason, stack in self.graph_breaks:
            internals.output_graph.GraphCompileReason(_reveal(reason), stack)  # It lists itself.
        RemovableHandle.next_id += self.hooks


@contextlib.contextmanager
def without_inductors_counts() -> Iterator[None]:
    """For loading a graph that will be compiled all the same, and would then count twice."""
    counts = internals.dynamo_utils.counters["inductor"]
    earlier = counts.copy()
    try:
        yield
    finally:
        counts.clear()
        counts.update(earlier)


def _hide(message: str) -> str:
    names = {
        value: f"${{{name}}}"
        for name, value in os.environ.items()
        if len(value) >= _MIN_SECRET and value in message and name.isidentifier()
    } | {"$": "$$"}
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(longest_first, lambda match: names[match[0]], message)


def _reveal(message: str) -> str:
    return string.Template(message).safe_substitute(os.environ)
