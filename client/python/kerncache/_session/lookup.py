"""One search for one value: look up, check, wait or lease, and publish."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from kerncache._client.transport import Transport, Value
from kerncache._hashing import config_hash
from kerncache._report import Wait, log, warn_on_error, warn_once
from kerncache._session import process, record, refresh, sidecars
from kerncache._session.accounts import Accounts
from kerncache._session.check import Check
from kerncache._session.context import context
from kerncache._session.kind import Artifact, Facts, Files, Item, Kind, Leasing
from kerncache._session.link import Link
from kerncache._session.record import Record
from kerncache._session.stopwatch import Stopwatch
from kerncache.v1 import cache_pb2 as pb

_T = TypeVar("_T")

# Workers that each need another variant would otherwise compile one after the other.
_MAX_WAITS = 2


class Lookup:
    """Closing it releases its lease and counts its outcome. It may still publish after that.

    Without an item it finds and stores nothing, so that a tool needs no second path.

    Under --check, a value that suits is held back. The tool sees a miss, and makes the value.
    Sealing that compares the two, and removes the stored one unless they are equal.
    """

    def __init__(self, link: Link, accounts: Accounts, kind: Kind, item: Item | None) -> None:
        self.item = item
        self.asked = False  # Whether it has gone to the daemon.
        self.hit = False
        self._link = link
        self._accounts = accounts
        self._kind = kind
        self._key = item.key(kind) if item else None
        self._since = refresh.since(kind)
        self._leases = contextlib.ExitStack()
        self._stopwatch = Stopwatch(kind)
        self._started: int | None = time.time_ns()  # None once its span has been reported.
        self._waits_left = 0
        self._counted = False
        self._reason = ""
        self._entry = pb.Entry()  # The latest that was fetched.
        self._made = Record()  # Of the latest candidate.
        self._check: Check | None = None
        self._outdated: set[int] = set()  # Checksums of entries whose variants should all go.

    def __enter__(self) -> "Lookup":
        return self

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if self._check and isinstance(error, Exception) and not self._kind.is_harmless(error):
            self.refute(f"making it again raises {type(error).__name__}")
        self.close()

    def close(self) -> None:
        with warn_on_error("ending a lookup"), self._leases:
            self._count(seconds_taken=self._stopwatch.stop())
            self._end_span()

    @property
    def stored_cost(self) -> float:
        """What the latest value that was fetched had cost to make."""
        return self._entry.cost.ToMilliseconds() / 1000

    @property
    def stored_facts(self) -> Facts:
        """Those of the latest candidate."""
        return self._made.facts

    @property
    def seconds(self) -> float:
        """What it has taken, with the making or loading of its value. Asking stops the clock."""
        return self._stopwatch.stop()

    def candidates(self, lease: bool = True) -> Iterator[Files]:
        """Yields the stored values whose facts hold. Call `accept` for the one that suits.

        If they run out, the caller should make the value. With `lease`, this first waits for
        whoever is making it, and takes the lease if nobody is.
        """
        if not self._key:
            return
        self.asked, self._reason = True, ""
        if not (request := self._link.attempt(self._request)):
            return
        self._waits_left = _MAX_WAITS if lease and self._kind.leasing is not Leasing.NOBODY else 0
        while True:
            if value := self._link.fetch(self._kind, request):
                yield from self._suitable(value)
                if self._link.look_past(value.entry.key.namespace, request):
                    continue
            if not (self._waits_left and self._wait_or_lease(request)):
                break
            self._waits_left -= 1
        self._count(seconds_taken=0.0)

    def first(self, load: Callable[[Files], _T], lease: bool = True) -> _T | None:
        """Returns what `load` made of the first value that it could load. See `hit` too."""
        if self._check:
            return None
        for files in self.candidates(lease):
            if self._kind.is_checked():
                self.hold_back(files)
                break
            try:
                result = load(files)
            except Exception as error:
                self.fail(error)
            else:
                self.accept()
                return result
        return None

    def find_change(self, facts: Facts) -> str | None:
        """Says which fact no longer holds. Later facts may rely on earlier ones."""
        assert self.item
        for fact, digest in facts.items():
            try:
                if self.item.observe(fact) not in (digest, None):
                    return f"{fact} differs"
            except Exception as error:
                return f"{fact} cannot be checked: {type(error).__name__}: {error}"
        return None

    def note_local_hit(self) -> None:
        """The tool has a copy of its own, and so looks no further."""
        if self._key:
            self._accounts.note_local_hit(self._key)

    def note_beside(self, path: str | os.PathLike[str]) -> None:
        """The value goes into this file of the tool's. See `Session.note_local_file`."""
        if self._key:
            saved = self._accounts.saved_by.get(self._key, 0.0)
            sidecars.add(path, sidecars.Part(self._key, saved, time.time()))

    def expect(self) -> None:
        """Has the value fetched along with the next of its kind, for a later lookup to find."""
        if self._key and (request := self._link.attempt(self._request)):
            self._link.expect(self._kind, request)

    def stop_waiting(self) -> None:
        """A candidate has shown that another worker would store nothing that suits."""
        self._waits_left = 0

    def abandon(self) -> None:
        """A candidate has pointed to another entry, whose lookup counts in the place of this."""
        self._counted, self._started = True, None

    def accept(self) -> None:
        self.hit = True

    def hold_back(self, files: Files) -> None:
        """Takes the place of `accept` while the kind is checked."""
        self._begin_check(files, self._made, self._entry.key)

    def hold_back_local(self, files: Files, made: Record | None = None) -> None:
        """The same for the tool's own copy, which the new value must then replace."""
        self._begin_check(files, made or Record(), None)

    def refute(self, finding: str) -> None:
        """Shows, without a new value to compare, that any value that was held back is wrong."""
        self._end_check(lambda check: check.refute(finding))

    def reject(self, reason: str) -> None:
        """Something is stored, but it does not suit. `kerncache why` gives the reason."""
        self.hit, self._reason = False, reason

    def fail(self, error: Exception) -> None:
        """Rejects a value that should have worked. Publishing will replace it."""
        cause = f"{type(error).__name__}: {error}"
        activity = f"loading a {self._kind.name} entry"
        warn_once(activity, f"gave up {activity}: {cause}")
        self._outdated.add(self._entry.checksum)
        self.reject(f"it could not be loaded: {cause}")

    def seal(self, artifact: Artifact, more_cost: float = 0.0) -> tuple[Files, Record]:
        """Returns a new value's files as they are stored, and the record that one of them holds."""
        variant = config_hash([artifact.variant, artifact.facts])[:16]
        made = Record(
            facts=artifact.facts,
            refreshed=time.time() if self._since else 0.0,
            circumstances=artifact.circumstances,
            key=repr(self._key),
            variant=variant if self._kind.max_variants else "",
            cost=max(self._stopwatch.stop() + more_cost, 0.0),
        )
        self._accounts.is_first_use((self._key, made.variant))
        self._end_check(lambda check: check.compare(artifact.files, made))
        files = dict(artifact.files)
        if self._kind.max_variants:
            (content,) = files.values()
            files = {made.variant: made.append_to(content)}
        elif made.facts or made.refreshed:
            files[max(files)] = made.append_to(files[max(files)])
        return files, made

    def publish(self, artifact: Artifact, more_cost: float = 0.0) -> bool:
        """Returns whether the daemon has the value now."""
        return bool(self._key) and self.publish_sealed(*self.seal(artifact, more_cost))

    def publish_sealed(self, files: Files, made: Record) -> bool:
        item, variants = self.item, self._kind.max_variants
        if not (item and self._kind.enabled()):
            return False
        check = self._check
        if check and check.is_confirmed and (check.source or self._is_stored(made)):
            return True

        fields = item.fields(self._kind)

        def store(transport: Transport, key: pb.Key) -> bool:
            # Variants that other workers have added since then stay.
            current = transport.describe(key) if variants and self._outdated else None
            replacing = current is not None and current.checksum in self._outdated
            transport.store(key, files, made.cost, fields, 0 if replacing else variants)
            return True

        if not (request := self._link.attempt(self._request)):
            return False
        if self._since:
            return self._link.replace(request, store)
        return bool(self._link.attempt(lambda transport: store(transport, request.key)))

    def publish_local(self, content: bytes, made: Record) -> bool:
        """Publishes a sealed variant from a local directory, unless the daemon has it already."""
        if made.key != repr(self._key):  # Another rank or environment made it.
            return False
        return self._is_stored(made) or self.publish_sealed({made.variant: content}, made)

    def _wait_or_lease(self, request: pb.GetRequest) -> bool:
        kind, started = self._kind, time.time_ns()
        wait = Wait(f"{kind.name} {request.key.name}", announce_at_once=kind.slow)
        is_ready = self._link.wait_or_lease(kind, request, self._entry.checksum, wait, self._leases)
        if wait.holder:
            self._accounts.count_wait(wait.seconds * context.share_of_wall_time)
            self._accounts.add_span(pb.WAITING, started, self._key, holder=wait.holder)
        return is_ready

    def _end_span(self) -> None:
        started, self._started = self._started, None
        if not (started and self._key and self.asked):
            return
        # A value that nobody leases is not made while its lookup is open.
        if self.hit or self._kind.leasing is Leasing.NOBODY:
            return self._accounts.add_span(pb.LOADING, started, self._key)
        subject = self._key.name.rpartition("/")[0]
        self._accounts.add_span(
            self._kind.making, started, self._key, subject=subject, location=process.calling_line()
        )

    def _is_stored(self, made: Record) -> bool:
        entry = self._link.attempt(lambda daemon: daemon.describe(self._request(daemon).key))
        paths = [file.path for file in entry.files] if entry else []
        return made.variant in paths if made.variant else bool(paths)

    def _begin_check(self, files: Files, made: Record, source: pb.Key | None) -> None:
        if self._key:
            self._check = Check(self._accounts, self._kind, self._key, files, made, source)
            self._counted = True  # The check counts it.

    def _end_check(self, judge: Callable[[Check], None]) -> None:
        if not ((check := self._check) and check.is_pending):
            return
        with warn_on_error(f"checking a {self._kind.name} entry"):
            judge(check)
            # A local copy without a record says nothing of the daemon's variants.
            is_named = check.made.variant or not self._kind.max_variants
            if is_named and not check.is_confirmed and (get := self._link.attempt(self._request)):
                self._link.remove_variant(get, check.made.variant)

    def _request(self, transport: Transport) -> pb.GetRequest:
        assert self._key and self.item
        request = transport.request(self._key, self.item.fields(self._kind))
        request.reports_saving = True
        return request

    def _suitable(self, value: Value) -> Iterator[Files]:
        self._entry = value.entry
        if self._since:
            self._outdated.add(value.entry.checksum)
        variants = [{name: content} for name, content in value.files.items()]
        reasons = []
        for files in variants if self._kind.max_variants else [value.files]:
            if self._holds(files):
                self.reject("none of its values suits this job")  # Unless the tool accepts it.
                yield files
            reasons.append(self._reason)
        # The newest variant comes first, and tells the most.
        self.reject(reasons[0] if reasons else "it has no files")

    def _holds(self, files: dict[str, bytes]) -> bool:
        """Reads the record of a value, and checks it."""
        try:
            made = self._unseal(files)
        except Exception as error:
            self.fail(error)
            return False
        if made.refreshed < self._since:
            self.reject("this run makes everything again")
            return False
        self._outdated.discard(self._entry.checksum)
        self._made = made
        if change := self.find_change(made.facts):
            self.reject(change)
        return not change

    def _unseal(self, files: dict[str, bytes]) -> Record:
        name = max(files)
        content = files.pop(name)
        length, made = record.split(content)
        if not self._kind.max_variants:
            files[name] = content[:length]
            return made or Record()
        if not made:
            raise ValueError("it has no record of what it depends on")
        files[""] = content  # With its record, since it may be too large to copy.
        return made

    def _count(self, seconds_taken: float) -> None:
        if self._counted or not (self.asked or self._reason):
            return
        self._counted = True
        if self.hit:
            is_first = self._accounts.is_first_use((self._key, self._made.variant))
            saved = is_first * (self.stored_cost - seconds_taken)
            self._accounts.saved_by.setdefault(self._key, saved)
            self._accounts.count_hit(self._entry.key, saved)
        elif self._reason:
            log.debug("rejected %s: %s", self._key, self._reason)
            self._accounts.count_rejection(self._entry.key, self._reason)
        else:
            self._accounts.count_miss()
