"""Which GEMMs ran on tuned kernels, and why the others did not."""

from collections import Counter
from collections.abc import Iterable

from kerncache.gemm._dispatch.signature import NO_FIELD, Request
from kerncache.gemm._dispatch.tuning_policy import Usage, range_around

TUNING = "its tuning job had not ended; the next start will have its plan"
_NOT_ASKED = "its sizes vary too much to tune each"
_LATE = "its plan was not ready yet, did not beat PyTorch's kernel, or could not be launched"
_MAX_SIGNATURES = 10_000


class CoverageStats:
    """Not thread-safe."""

    def __init__(self) -> None:
        self.gemms = 0
        self.served = 0
        # Why each request's GEMMs are left to PyTorch. Empty if they are not.
        self.reasons_by_request: dict[Request, str] = {}
        self._unserved: Counter[tuple[Request, int]] = Counter()
        self._refusals: Counter[str] = Counter()

    def count_refusals(self, refusals: Counter[str]) -> None:
        self._refusals += refusals
        self.gemms += refusals.total()

    def count(self, usages: Iterable[Usage]) -> None:
        for usage in usages:
            self.gemms += usage.calls
            self.served += usage.served
            key = Request(usage.signature), usage.open_field
            if key in self._unserved or len(self._unserved) < _MAX_SIGNATURES:
                self._unserved[key] += usage.calls - usage.served

    def reasons(self) -> Counter[tuple[str, str]]:
        """Counts the GEMMs that PyTorch computed, by their name and the reason."""
        counts = Counter({("GEMMs", reason): n for reason, n in self._refusals.items()})
        for (request, open_field), calls in (+self._unserved).items():
            if request not in self.reasons_by_request and open_field != NO_FIELD:
                request = range_around(request.signature, open_field)
            counts[str(request), self.reasons_by_request.get(request, _NOT_ASKED) or _LATE] += calls
        return counts
