"""Decides which of a job's GEMMs are worth a tuning job.

While a series has a few sizes, each gets a plan of its own. One with many gets plans for ranges,
and for its frequent sizes.
"""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

from kerncache.gemm._ranges import FEW_SIZES, MAX_JOBS, range_around, series_of
from kerncache.gemm._signature import (
    FIELD_K,
    NO_FIELD,
    ConvSignature,
    Request,
    Signature,
    with_field,
)
from kerncache.gemm._table import Usage

# A series has settled when no size is new for this many of its longest gaps, within these seconds.
_QUIET_GAPS = 3
_LEAST_QUIET, _MOST_QUIET = 1.0, 60.0
# A frequent size has this share of its series' calls, and this many times those of an average one.
_FREQUENT_SHARE = 1 / 8
_FREQUENT_FACTOR = 3
# For each series, since attention can have a new size in every step.
_MAX_COUNTED_SIZES = 4096


def _weight_of(usage: Usage) -> Hashable:
    """The same for a layer's forward GEMM and its two backward ones."""
    s = usage.signature
    if isinstance(s, ConvSignature) or usage.open_field == NO_FIELD:
        return series_of(s, usage.open_field)
    if usage.open_field == FIELD_K:
        return s.m, s.n
    return (s.k, s.n) if s.b_column_stride == 1 else (s.n, s.k)


@dataclasses.dataclass
class _Series:
    weight: Hashable
    open_field: int
    last_new: float
    longest_gap: float = 0.0
    calls: int = 0
    sizes: Counter[Signature] = dataclasses.field(default_factory=Counter)
    recent: set[Signature] = dataclasses.field(default_factory=set)
    tokens_by_range: Counter[Request] = dataclasses.field(default_factory=Counter)

    def count(self, usage: Usage, now: float) -> None:
        if usage.signature not in self.sizes:
            self.longest_gap, self.last_new = max(self.longest_gap, now - self.last_new), now
        self.calls += usage.calls
        if usage.signature in self.sizes or len(self.sizes) < _MAX_COUNTED_SIZES:
            self.sizes[usage.signature] += usage.calls
            self.recent.add(usage.signature)
        if self.open_field != NO_FIELD:
            tokens = usage.calls * usage.signature[self.open_field]
            self.tokens_by_range[range_around(usage.signature, self.open_field)] += tokens

    def has_settled(self, now: float) -> bool:
        quiet = min(max(_QUIET_GAPS * self.longest_gap, _LEAST_QUIET), _MOST_QUIET)
        return now - self.last_new >= quiet

    def is_frequent(self, signature: Signature) -> bool:
        least_share = max(_FREQUENT_SHARE, _FREQUENT_FACTOR / len(self.sizes))
        return self.sizes[signature] >= least_share * self.calls


class TuningPolicy:
    """Not thread-safe. Times are in seconds."""

    def __init__(self) -> None:
        self._series: dict[Hashable, _Series] = {}
        self._undecided: dict[Hashable, _Series] = {}
        self._jobs: Counter[Hashable] = Counter()
        # With the weight whose limit each counts against, if any.
        self._asked: dict[Request, Hashable] = {}

    def count(self, usages: Iterable[Usage], now: float) -> None:
        for usage in usages:
            key = series_of(usage.signature, usage.open_field)
            if key not in self._series:
                self._series[key] = _Series(_weight_of(usage), usage.open_field, last_new=now)
            self._series[key].count(usage, now)
            self._undecided[key] = self._series[key]

    @property
    def is_settling(self) -> bool:
        """Whether more could become due without any more counts."""
        return bool(self._undecided)

    def note_stored(self, request: Request) -> None:
        """The request needs no job, and is not made again."""
        self._jobs[self._asked.get(request)] -= 1
        self._asked[request] = None

    def take_due(self, now: float, final: bool = False) -> list[Request]:
        """Returns new requests, the most useful first. If `final`, no more sizes are to come."""
        due, limited = [], []
        for key, series in list(self._undecided.items()):
            if len(series.sizes) > FEW_SIZES:
                frequent = filter(series.is_frequent, series.recent)  # They are not limited.
                due += [Request.only(each, series.open_field) for each in frequent]
            elif not (final or series.has_settled(now)):
                continue
            limited += [(work, request, series.weight) for request, work in _wanted_plans(series)]
            series.recent.clear()
            del self._undecided[key]

        due = [request for request in due if request not in self._asked]
        self._asked |= dict.fromkeys(due)
        for _, request, weight in sorted(limited, key=lambda each: -each[0]):
            if request not in self._asked and self._jobs[weight] < MAX_JOBS:
                self._jobs[weight] += 1
                self._asked[request] = weight
                due.append(request)
        return due


def _wanted_plans(series: _Series) -> Iterator[tuple[Request, int]]:
    """Yields requests, each with the multiplications that it has stood for so far."""
    if len(series.sizes) <= FEW_SIZES:
        for signature, calls in series.sizes.items():
            yield Request.only(signature, series.open_field), calls * _multiplications(signature)
    else:
        for request, tokens in series.tokens_by_range.items():
            one_token = with_field(request.signature, series.open_field, 1)
            yield request, tokens * _multiplications(one_token)


def _multiplications(s: Signature) -> int:
    if isinstance(s, ConvSignature):
        pixels = s.batch * s.height * s.width // (s.stride_y * s.stride_x)
        return pixels * s.in_channels * s.out_channels * s.filter_height * s.filter_width
    return s.batch * s.m * s.n * s.k
