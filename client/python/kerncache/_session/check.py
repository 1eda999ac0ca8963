"""Compares a value that would have hit with the same value made again, for --check."""

import contextlib
import dataclasses
import itertools
import logging
import tempfile
from pathlib import Path

from kerncache._client.transport import Key
from kerncache._report import log, tally
from kerncache._session.accounts import Accounts
from kerncache._session.kind import Files, Form, Kind
from kerncache._session.record import Record
from kerncache.v1 import cache_pb2 as pb


@dataclasses.dataclass
class Check:
    """One stored value, which is held back until the new one has been made."""

    accounts: Accounts
    kind: Kind
    key: Key
    files: Files
    made: Record
    # The entry that it came from, or None if it came from the tool's own directory.
    source: pb.Key | None
    is_pending: bool = True
    is_confirmed: bool = False

    def __post_init__(self) -> None:
        tally.unchecked += 1  # The new value may never come, as when a backward never runs.

    def compare(self, files: Files, made: Record) -> None:
        new = self._form(files, made)
        try:
            stored = self._form(self.files, self.made)
        except Exception as error:
            return self.refute(f"the stored value cannot be read ({type(error).__name__})")
        if not (place := _first_difference(stored, new)):
            return self._confirm()
        finding, more = f"it differs in {place}", _save(stored, new)
        for name, value in new.circumstances.items():
            if stored.circumstances.get(name, value) != value:
                return self._excuse(f"{finding}, but it was made {name}", more)
        self.refute(finding, more)

    def refute(self, finding: str, more: str = "") -> None:
        """`finding` goes to the daemon, so it must quote nothing of the value's."""
        self._end(is_checked=True)
        tally.differences.append(f"{self.kind.name} {self.key.name}: {finding}")
        self._report(logging.WARNING, finding, more)

    def _confirm(self) -> None:
        self._end(is_checked=True)
        self.is_confirmed = True
        if self.source:
            self.accounts.count_hit(self.source, seconds_saved=0.0)
        else:
            self.accounts.note_local_hit(self.key)

    def _excuse(self, finding: str, more: str) -> None:
        self._end(is_checked=False)
        self._report(logging.INFO, finding, more)

    def _report(self, level: int, finding: str, more: str) -> None:
        log.log(level, "--check replaces %s %s: %s%s", self.kind.name, self.key.name, finding, more)
        key = self.source or pb.Key(**dataclasses.asdict(self.key))
        self.accounts.count_rejection(key, f"--check replaced it: {finding}")

    def _end(self, is_checked: bool) -> None:
        self.is_pending, self.files = False, {}
        if is_checked:
            tally.unchecked -= 1
            tally.checked[self.kind.name] += 1

    def _form(self, files: Files, made: Record) -> Form:
        assert self.kind.comparable
        form = self.kind.comparable(files)
        return dataclasses.replace(form, circumstances={**made.circumstances, **form.circumstances})


def _first_difference(stored: Form, new: Form) -> str | None:
    in_both = [name for name in new.optional_parts if name in stored.optional_parts]
    for name in [*new.parts, *stored.parts, *in_both]:
        old_text, new_text = (x.parts.get(name, x.optional_parts.get(name)) for x in (stored, new))
        if old_text == new_text:
            continue
        if old_text is None or new_text is None or "\n" not in old_text + new_text:
            return name
        pairs = itertools.zip_longest(old_text.split("\n"), new_text.split("\n"))
        return f"{name}, line {next(n for n, (a, b) in enumerate(pairs, 1) if a != b)}"
    return None


def _save(stored: Form, new: Form) -> str:
    """Leaves both where only this user can read them, and says where that is."""
    with contextlib.suppress(OSError):
        directory = Path(tempfile.mkdtemp(prefix="kerncache-check-"))
        for name, form in (("stored", stored), ("new", new)):
            parts = {**form.parts, **form.optional_parts}
            text = "".join(f"== {part}\n{content}\n" for part, content in parts.items())
            (directory / name).write_text(text, errors="backslashreplace")
        return f"; see `diff {directory}/stored {directory}/new`"
    return ""
