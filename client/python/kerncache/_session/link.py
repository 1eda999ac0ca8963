"""Calls the daemon for the session: no failure escapes, and no wait outlasts its budget."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

from kerncache._client.transport import Transport, Value
from kerncache._errors import Error, ignoring_miss
from kerncache._report import Wait, warn_on_error, warn_once
from kerncache._session.context import Budget, context
from kerncache._session.kind import Kind, Leasing
from kerncache.v1 import cache_pb2 as pb

_T = TypeVar("_T")
Store = Callable[[Transport, pb.Key], object]


class Link:
    def __init__(self) -> None:
        # Not a `cached_property`: before Python 3.12, a fork can leave its lock held in the child.
        self.transport: Transport | None = None
        self._paused_until = 0.0
        self._expected: dict[Kind, dict[bytes, pb.GetRequest]] = {}
        self._prefetched: dict[bytes, Value] = {}

    def attempt(self, call: Callable[[Transport], _T], quiet: bool = False) -> _T | None:
        """Returns None for any failure, and leaves a daemon that is down alone for a while."""
        started = time.monotonic()
        if started < self._paused_until:
            return None
        with warn_on_error("using the cache"):
            transport = self.transport = self.transport or Transport()
            try:
                return call(transport)
            except Error as error:
                if not quiet:
                    warn_once("daemon", f"{error}; compiling locally")
                if error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "FAILED_PRECONDITION"):
                    # However long the outage, it takes no more than a tenth of the job's time.
                    lost = min(time.monotonic() - started, transport.connection.timeout)
                    self._paused_until = time.monotonic() + max(1.0, 10 * lost)
        return None

    def expect(self, kind: Kind, request: pb.GetRequest) -> None:
        """For small values, whose calls would take longer than their bytes."""
        request.speculative = True
        self._expected.setdefault(kind, {})[request.key.SerializeToString()] = request

    def fetch(self, kind: Kind, request: pb.GetRequest) -> Value | None:
        key = request.key.SerializeToString()
        if key in self._expected.get(kind, ()):
            batch = self._expected.pop(kind, {})
            values = self.attempt(lambda transport: transport.fetch_many(list(batch.values())))
            pairs = zip(batch, values or (), strict=False)
            self._prefetched |= {each: value for each, value in pairs if value}
        prefetched = self._prefetched.pop(key, None)
        return prefetched or self.attempt(lambda transport: transport.fetch(request))

    def wait_or_lease(
        self,
        kind: Kind,
        request: pb.GetRequest,
        unusable: int,
        wait: Wait,
        leases: contextlib.ExitStack,
    ) -> bool:
        """Returns whether another worker has stored a value. If not, `leases` may hold a lease."""
        budget = context.budget or Budget()
        per_thread = kind.leasing is Leasing.THREAD

        def ask(transport: Transport) -> int:
            if not kind.may_lease():
                return pb.LeaseEvent.DECLINED
            allowed = max(budget.seconds_left, 0.001)
            return leases.enter_context(
                transport.lease(request, allowed, wait.note, unusable, per_thread)
            )

        state = self.attempt(ask)
        wait.end()
        budget.seconds_left -= wait.seconds
        return state == pb.LeaseEvent.READY

    def look_past(self, namespace: str, request: pb.GetRequest) -> bool:
        """Narrows a request if a value from `namespace` may have hidden another."""
        if namespace in request.read_namespaces:
            request.read_namespaces.remove(namespace)
            return True
        if request.key.namespace:
            return False
        # The daemon may have namespaces that it reads first for a request that names none.
        request.key.namespace = self.attempt(Transport.home_namespace) or namespace
        return request.key.namespace != namespace

    def replace(self, lookup: pb.GetRequest, store: Store) -> bool:
        """Stores a value wherever `lookup` finds one, and in the caller's own namespace.

        Returns whether the last of these worked.
        """

        def replace_all(transport: Transport) -> bool:
            request = pb.GetRequest(peek=True)
            request.MergeFrom(lookup)
            own = request.key.namespace or transport.home_namespace()
            stored: dict[str, bool] = {}
            while key := _first_key(transport, request):
                if key.namespace not in stored:
                    stored[key.namespace] = _overwrite(transport, key, store)
                if not self.look_past(key.namespace, request):
                    break
            if own not in stored:
                store(transport, lookup.key)
            return stored.get(own, True)

        return bool(self.attempt(replace_all))

    def remove_variant(self, lookup: pb.GetRequest, variant: str) -> None:
        """From each entry that `lookup` finds. Without a variant, removes the whole entry."""

        def remove(transport: Transport, key: pb.Key) -> None:
            value = transport.fetch(pb.GetRequest(key=key, peek=True))
            if not value or (variant and variant not in value.files):
                return
            others = {name: data for name, data in value.files.items() if name != variant}
            if variant and others:
                cost = value.entry.cost.ToMilliseconds() / 1000
                transport.store(value.entry.key, others, cost, value.entry.fields)
            else:
                transport.delete(value.entry.key)

        self.replace(lookup, remove)


def _first_key(transport: Transport, request: pb.GetRequest) -> pb.Key | None:
    with ignoring_miss(), contextlib.closing(transport.download(request)) as replies:
        return next(replies).entry.key
    return None


def _overwrite(transport: Transport, key: pb.Key, store: Store) -> bool:
    try:
        store(transport, key)
    except Error as error:
        if error.code != "PERMISSION_DENIED":
            raise
        warn_once(
            f"stale in {key.namespace}",
            f"cannot refresh the entries in namespace {key.namespace!r}, which you may not write:"
            " later jobs will find the old ones there until one of its writers refreshes them",
        )
        return False
    return True
