"""State that the user's code changes while a value is made, such as a counter or a memo.

A hit does not run that code, so the reader's state stays as it was. For later values to hit as
well, such state counts as what it was before, with a mark that says it has been changed since. The
record of the value that changed it has a fact "changes FACT", from which a reader gets the mark.
"""

from collections.abc import Iterable, Mapping

PREFIX = "changes "

_changed: set[str] = set()
# By a fact and the digest that it was left with: its digest before, and what was read meanwhile.
_origins: dict[tuple[str, str], tuple[str, Mapping[str, str]]] = {}


def as_recorded(fact: str, digest: str) -> tuple[str, Mapping[str, str]]:
    """Returns the digest that a record has for this state, and the facts that have shaped it."""
    if fact not in _changed:
        return digest, {}
    before, causes = _origins.get((fact, digest), (digest, {}))
    return before + "+", {k: v for k, v in causes.items() if k not in _changed}


def note(fact: str, before: str, after: str, causes: Mapping[str, str]) -> None:
    first, earlier_causes = _origins.get((fact, before), (before, {}))
    _origins[fact, after] = first, {**earlier_causes, **causes}
    _changed.add(fact)


def repeat(facts: Iterable[str]) -> None:
    """For the facts of a value that has hit."""
    _changed.update(fact.removeprefix(PREFIX) for fact in facts if fact.startswith(PREFIX))
