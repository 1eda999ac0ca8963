"""How a tool describes what it caches."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from kerncache._client.transport import Key
from kerncache._hashing import config_hash
from kerncache._settings import CHECK
from kerncache.v1 import cache_pb2 as pb

Files = Mapping[str, bytes]
# What was read while a value was made: a digest of each fact, by the fact's name.
Facts = Mapping[str, str]


class Need(Protocol):
    """Something in a tool that a kind relies on: a hook, with the private names that it uses."""

    def fits(self) -> bool: ...


class Leasing(enum.Enum):
    """Who holds the lease on a missing value."""

    NOBODY = enum.auto()
    PROCESS = enum.auto()
    # For values that are made side by side, and whose making takes no further lease.
    THREAD = enum.auto()


@dataclasses.dataclass(frozen=True)
class Form:
    """A value as --check compares it: as text, without what varies between two cold compiles."""

    # Their names are shown to all who may read the entry, and their text is not.
    parts: Mapping[str, str]
    # Each is compared only if both values have it.
    optional_parts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # As in an Artifact, for those that the value itself shows.
    circumstances: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Kind:
    """A class of values, and the rules for sharing them."""

    # As the daemon lists it. Several kinds may have the same.
    name: str
    # While one of these does not fit, no value is stored or served.
    needs: Sequence[Need]
    # Asked at each lookup, since the job can switch its caches off at any time.
    switch: Callable[[], bool] = lambda: True
    # Returns None for values that all ranks share.
    rank: Callable[[], int | None] = lambda: None
    leasing: Leasing = Leasing.PROCESS
    # Asked before each lease. If not, the value is made without one.
    may_lease: Callable[[], bool] = lambda: True
    # What making a value counts as, in `kerncache report`.
    making: pb.Activity = pb.COMPILING
    # Whether a wait is likely to be long, and so is announced as it begins.
    slow: bool = False
    # If not 0, a value is one file, and an entry keeps this many that suit different jobs. The
    # tool must ignore bytes that follow the file's own.
    max_variants: int = 0
    # Whether it is fetched even when the value that it was made for hits.
    fetched_again: bool = False
    # Part of the config hash. Raise it when older entries can no longer be proved right.
    rules: str = "3"
    # Without it, values hit under --check as they always do.
    comparable: Callable[[Files], Form] | None = None
    # Whether the job has asked to check this kind.
    check_switch: Callable[[], bool] = CHECK.get
    # Whether an error in making a value again is one that does not speak against the stored one.
    is_harmless: Callable[[Exception], bool] = lambda error: False

    def enabled(self) -> bool:
        return all(need.fits() for need in self.needs) and self.switch()

    def is_checked(self) -> bool:
        return self.comparable is not None and self.check_switch() and self.enabled()


@dataclasses.dataclass(frozen=True)
class Item:
    """One value that a tool looks for."""

    # Usually "SUBJECT/DIGEST". To explain a miss, the daemon compares entries of the same subject.
    name: str
    # What the config hash is made of.
    environment: Mapping[str, str]
    # What the name is made of, to explain a miss.
    details: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Returns the digest that a fact has in this process, or None if any will do.
    observe: Callable[[str], str | None] = lambda fact: ""
    # For a value that is the same for all ranks, although its kind is stored for each.
    shared: bool = False

    def key(self, kind: Kind) -> Key:
        digest = config_hash([kind.rules, self.environment])[:32]
        rank = None if self.shared else kind.rank()
        return Key(self.name, kind=kind.name, config_hash=digest, rank=rank)

    def fields(self, kind: Kind) -> dict[str, str]:
        return {**self.details, **self.environment, "kerncache_rules": kind.rules}


@dataclasses.dataclass(frozen=True)
class Artifact:
    """A value that a tool has made."""

    files: Files
    facts: Facts = dataclasses.field(default_factory=dict)
    # With the facts, tells it from the other variants of its entry.
    variant: str = ""
    # What has shaped it without limiting whom it suits, such as the example sizes of a dynamic
    # graph. If one differs, so may the values. Each name continues the words "it was made".
    circumstances: Mapping[str, str] = dataclasses.field(default_factory=dict)
