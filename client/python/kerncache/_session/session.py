"""This process's use of the daemon."""

import os
from collections.abc import Callable
from typing import TypeVar, cast

from kerncache._report import warn_on_error
from kerncache._session import process, sidecars
from kerncache._session.accounts import Accounts
from kerncache._session.kind import Artifact, Files, Item, Kind
from kerncache._session.link import Link
from kerncache._session.lookup import Lookup

_T = TypeVar("_T")


class Session:
    def __init__(self) -> None:
        self.link = Link()
        self.accounts = Accounts(self.link)

    def lookup(self, kind: Kind, describe: Callable[[], Item]) -> Lookup:
        """The lookup has no item if the kind is switched off, or `describe` fails."""
        with warn_on_error("naming an entry"):
            if kind.enabled():
                return Lookup(self.link, self.accounts, kind, describe())
        return Lookup(self.link, self.accounts, kind, None)

    def note_local_file(self, path: str | os.PathLike[str]) -> None:
        """The tool has found this file, and so needs none of the entries that went into it."""
        for part in sidecars.read(path):
            # What a worker beside this one has fetched, this one would otherwise have waited for.
            is_from_beside = part.saved > 0 and part.fetched > process.start_time()
            self.accounts.note_local_hit(part.key, part.saved * is_from_beside)

    def make_once(
        self,
        kind: Kind,
        describe: Callable[[], Item],
        make: Callable[[], _T],
        dump: Callable[[_T], Artifact | None],
        load: Callable[[Files], _T],
        local: Files | None = None,
    ) -> _T:
        """Loads a value if any worker has made it or is making it, else makes and stores it.

        Only failures of `make` reach the caller. `dump` returns None for a value not to be shared.
        `local` is the tool's own copy, if that is to be checked.
        """
        with self.lookup(kind, describe) as lookup:
            if local:
                lookup.hold_back_local(local)
            found = lookup.first(load)
            if lookup.hit:
                return cast(_T, found)
            made = make()
            with warn_on_error(f"saving a {kind.name} entry"):
                if lookup.item and (artifact := dump(made)):
                    lookup.publish(artifact)
            return made


session = Session()
