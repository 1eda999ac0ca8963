"""Which GEMMs ran on tuned kernels, and why the others did not."""

from collections import Counter
from collections.abc import Iterable

from kerncache.gemm._ranges import range_around
from kerncache.gemm._signature import NO_FIELD, Request
from kerncache.gemm._table import Usage

TUNING = "its tuning job had not ended; the next start will have its plan"
WAITING = "its tuning job needs an idle GPU; the first start after that will have its plan"
_LATE = (
    "its plan was not in use yet, did not beat PyTorch's kernel, could not be launched, or had only"
    " a part of the GPU"
)
_MAX_SIGNATURES = 10_000


class CoverageStats:
    """Not thread-safe."""

    def __init__(self) -> None:
        self.gemms = 0
        self.served = 0
        # Why each request's GEMMs are left to PyTorch. Empty if they are not.
        self.reasons_by_request: dict[Request, str] = {}
        self.reason_if_not_asked = "its sizes vary too much to tune each"
        self._unserved: Counter[Request] = Counter()
        self._refusals: Counter[str] = Counter()

    def count_refusals(self, refusals: Counter[str]) -> None:
        self._refusals += refusals
        self.gemms += refusals.total()

    def count(self, usages: Iterable[Usage]) -> None:
        for usage in usages:
            self.gemms += usage.calls
            self.served += usage.served
            key = Request.only(usage.signature, usage.open_field)
            if key in self._unserved or len(self._unserved) < _MAX_SIGNATURES:
                self._unserved[key] += usage.calls - usage.served

    def reasons(self) -> Counter[tuple[str, str]]:
        """Counts the GEMMs that PyTorch computed, by their name and the reason."""
        counts = Counter({("GEMMs", reason): n for reason, n in self._refusals.items()})
        for request, calls in (+self._unserved).items():
            if request not in self.reasons_by_request and request.open_field != NO_FIELD:
                request = range_around(request.signature, request.open_field)
            reason = self.reasons_by_request.get(request, self.reason_if_not_asked)
            counts[str(request), reason or _LATE] += calls
        return counts
