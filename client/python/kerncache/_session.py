"""The cache as plug-ins see it: every fault is a miss, and every wait is bounded."""

import contextlib
import dataclasses
import functools
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from kerncache import _environment
from kerncache._errors import Error
from kerncache._hashing import config_hash
from kerncache._report import Wait, forgiving, tally, warn_once
from kerncache._settings import seconds_from_environment
from kerncache._transport import Key, Transport, Value
from kerncache.v1 import cache_pb2 as pb

_T = TypeVar("_T")
Files = Mapping[str, bytes]

# Workers that each need another variant would otherwise compile one after the other.
_MAX_WAITS_PER_LOOKUP = 2
# Inductor makes many of these side by side, and making one takes no further lease.
_MADE_IN_THREADS = ("triton", "cpp")


@dataclasses.dataclass(frozen=True)
class Item:
    """Something that a plug-in looks for."""

    kind: str
    name: str
    # What the config hash is made of.
    environment: Mapping[str, str]
    rank: int | None = None
    # What the name is made of, to explain a miss.
    details: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def key(self) -> Key:
        digest = config_hash(self.environment)[:32]
        return Key(self.name, kind=self.kind, config_hash=digest, rank=self.rank)

    @property
    def fields(self) -> dict[str, str]:
        return {**self.details, **self.environment}


def _max_wait() -> float:
    with forgiving("reading a setting"):
        return seconds_from_environment("KERNCACHE_MAX_WAIT", 300.0)
    return 300.0


@dataclasses.dataclass
class Compile:
    """One graph's compile, in all of its threads."""

    # Whether it must neither read nor write the cache.
    private: bool = False
    seconds_left_to_wait: float = dataclasses.field(default_factory=_max_wait)
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


class LeaseScope(threading.local):
    """Marks a call that makes values. Leases taken during it are released when it ends."""

    leases: contextlib.ExitStack | None = None

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        outer = self.leases
        try:
            with contextlib.ExitStack() as self.leases:
                yield
        finally:
            self.leases = outer


class Session:
    """This process's use of the daemon."""

    def __init__(self) -> None:
        self.compile: Compile | None = None
        # The time spent on waits, and on entries that a hit on their graph fetches all the same.
        self.seconds_accounted = 0.0
        self._paused_until = 0.0

    @functools.cached_property
    def _client(self) -> Transport:
        return Transport()

    @property
    def usable(self) -> bool:
        settings = sys.modules.get("torch.compiler.config")
        return not (
            getattr(settings, "force_disable_caches", False)
            or (self.compile and self.compile.private)
            or time.monotonic() < self._paused_until
        )

    def make_once(
        self,
        describe: Callable[[], Item],
        make: Callable[[], _T],
        dump: Callable[[_T], Files | None],
        load: Callable[[Files], _T],
    ) -> _T:
        """Loads a value if any worker has made it or is making it, else makes and stores it.

        Only failures of `make` reach the caller. `dump` returns None for a value not to be shared.
        """
        item = self.describe(describe)
        if item is None:
            return make()
        with contextlib.ExitStack() as leases:
            for value in self.candidates(item, leases):
                with forgiving(f"loading a {item.kind} entry"):
                    return load(value.files)
            started = time.monotonic()
            result = make()
            with forgiving(f"saving a {item.kind} entry"):
                if (files := dump(result)) is not None:
                    self.put(item, files, time.monotonic() - started)
            return result

    def describe(self, describe: Callable[[], Item]) -> Item | None:
        """Returns None if the cache is not to be used, or the item cannot be named."""
        if self.usable:
            with forgiving("naming an entry"):
                return describe()
        return None

    def candidates(self, item: Item, leases: contextlib.ExitStack | None) -> Iterator[Value]:
        """Yields stored values until the caller takes one, which it does by leaving the loop.

        If the loop runs out, the caller should make the value. Given `leases`, this first waits for
        whoever is making it, and leaves the caller's own lease there.
        """
        request = self.attempt(lambda client: client.request(item.key, item.fields))
        if request is None:
            return
        waits, rejected = 0, 0
        while True:
            if value := self.attempt(lambda client: client.fetch(request)):
                try:
                    yield value
                except GeneratorExit:
                    tally.hits += 1
                    tally.seconds_saved += value.entry.cost.ToMilliseconds() / 1000
                    raise
                rejected = value.entry.checksum
                if self._look_past(value.entry.key.namespace, request):
                    continue
            if leases is None or waits == _MAX_WAITS_PER_LOOKUP:
                break
            if self._lease(request, rejected, leases) != pb.LeaseEvent.READY:
                break
            waits += 1
        tally.misses += 1

    def put(self, item: Item, files: Files, cost: float, max_variants: int = 0) -> None:
        if item.kind in ("cpp", "fx_graph"):
            self.seconds_accounted += cost
        self.attempt(
            lambda client: client.store(
                client.key(item.key), files, cost, item.fields, max_variants
            )
        )

    def attempt(self, call: Callable[[Transport], _T]) -> _T | None:
        """Returns None for any failure, and leaves a daemon that is down alone for a while."""
        if not self.usable:
            return None
        started = time.monotonic()
        with forgiving("using the cache"):
            try:
                return call(self._client)
            except Error as error:
                warn_once("daemon", f"{error}; compiling locally")
                if error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                    # However long the outage, it takes no more than a tenth of the job's time.
                    lost = min(time.monotonic() - started, self._client.connection.timeout)
                    self._paused_until = time.monotonic() + max(1.0, 10 * lost)
        return None

    def _look_past(self, namespace: str, request: pb.GetRequest) -> bool:
        """Narrows a request if a value from `namespace` may have hidden another."""
        if namespace in request.read_namespaces:
            request.read_namespaces.remove(namespace)
            return True
        if request.key.namespace:
            return False
        # The daemon may have namespaces that it reads first for a request that names none.
        request.key.namespace = self.attempt(Transport.home_namespace) or namespace
        return request.key.namespace != namespace

    def _lease(self, request: pb.GetRequest, rejected: int, leases: contextlib.ExitStack) -> int:
        key, budget = request.key, self.compile or Compile()
        if key.kind == "autotune" and self.usable and (cuda := _environment.active_cuda()):
            # Timing waits for the GPU, which may wait for a collective, which may wait for a rank
            # that is waiting for this lease. So wait for the GPU first.
            cuda.synchronize()
        wait = Wait(f"{key.kind} {key.name}", announce_at_once=key.kind == "fx_graph")
        allowed = max(budget.seconds_left_to_wait, 0.001)
        per_thread = key.kind in _MADE_IN_THREADS
        state = self.attempt(
            lambda client: leases.enter_context(
                client.lease(request, allowed, wait.note, rejected, per_thread)
            )
        )
        waited = wait.end()
        self.seconds_accounted += waited
        budget.seconds_left_to_wait -= waited
        return state or pb.LeaseEvent.DECLINED


session = Session()
