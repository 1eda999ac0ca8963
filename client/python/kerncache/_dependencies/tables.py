"""Finds the entries that a job has changed in a compiler's tables, such as that of lowerings."""

import dataclasses
from collections.abc import Callable, Set
from typing import Any

from kerncache._dependencies.instances import MISSING
from kerncache._dependencies.origin import users_code_in


class Table:
    """A dict, list or set. The compiler adds to it too, and may use it as a cache.

    So an entry is the job's only if it holds the user's code, replaces or removes one of the
    `constant` entries, or has a key that `is_registered`, such as an operator.
    """

    def __init__(
        self,
        live: Any,
        is_constant: Callable[[object], bool],
        is_registered: Callable[[object], bool],
        may_be_edited: bool,
    ) -> None:
        self._live, self._is_registered = live, is_registered
        # The entries with the compiler's own changes, and without the job's.
        self._own = self._entries()
        if may_be_edited:
            self._own = {key: each for key, each in self._own.items() if not _has_users_code(each)}
        self._constant = {key for key, each in self._own.items() if is_constant(each)}
        # The job's entries. One that it has removed is MISSING.
        self.edits: dict[Any, object] = {}

    def find_edits(self) -> None:
        live, own = self._entries(), self._own
        self.edits = {}
        for key in live.keys() | own.keys():
            if (new := live.get(key, MISSING)) is own.get(key, MISSING):
                continue
            if key in self._constant or self._is_registered(key) or _has_users_code(new):
                self.edits[key] = new

    def accept_changes(self) -> None:
        """Takes all that has changed since `find_edits` for the compiler's doing."""
        before, self._own = self._own, self._entries()
        for key in self.edits:
            self._own.pop(key, None)
            if key in before:
                self._own[key] = before[key]

    def _entries(self) -> dict[Any, object]:
        if isinstance(self._live, dict):
            return dict.copy(self._live)
        return (
            dict(enumerate(self._live)) if type(self._live) is list else dict.fromkeys(self._live)
        )


def _has_users_code(entry: object) -> bool:
    """An entry may bundle several pieces of code, as that for a device's code generators does."""
    if type(entry) in (tuple, list):
        return any(map(users_code_in, entry))  # type: ignore[call-overload]
    fields = getattr(entry, "__dict__", {}) if dataclasses.is_dataclass(type(entry)) else {}
    return any(map(users_code_in, [entry, *fields.values()]))


def is_table(cls: type) -> bool:
    return cls is list or issubclass(cls, dict) or (issubclass(cls, Set) and cls is not frozenset)
