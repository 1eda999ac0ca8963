"""Another package's private names: reaching them lazily, and checking that they are there."""

import contextlib
import dis
import functools
import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

_ENTRY = re.compile(r"([\w.]+)(?:: ([^(]*))? ?(?:\(([\d.]*)-([\d.]*)\))?")


class Module:
    """A module that is imported when one of its names is first read. Calling this returns it."""

    def __init__(self, name: str) -> None:
        self.module_name = name

    def __call__(self) -> Any:
        return sys.modules.get(self.module_name) or importlib.import_module(self.module_name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self(), name)

    def optional(self, path: str) -> Any:
        """Returns None if this release lacks the name."""
        with contextlib.suppress(ImportError, AttributeError):
            return functools.reduce(getattr, path.split("."), self())


class Name:
    """One entry of a hook's table: `PATH[: WORD...] [(FIRST-LAST)]`.

    A word is an attribute that the class or its instances have, or a parameter, attribute or string
    that the function mentions. FIRST and LAST are the minor releases that have the name.
    """

    def __init__(self, module: Module | str, entry: str) -> None:
        match = _ENTRY.fullmatch(entry)
        assert match, entry
        self.module = module if isinstance(module, str) else module.module_name
        self.path, words, self._first, self._last = match.groups("")
        self.words = words.split()

    def applies(self) -> bool:
        """A nightly build that lies between two releases may or may not have the name yet."""
        if not (self._first or self._last):
            return True
        version = sys.modules[self.module.partition(".")[0]].__version__
        now, first, last = map(release, (version, self._first or "0.0", self._last or "9999.0"))
        if re.match(r"[\d.]+(a|dev)", version) and now in (first, (last[0], last[1] + 1)):
            with contextlib.suppress(ImportError, LookupError):
                return self.check() is not None
            return False
        return first <= now <= last

    def check(self) -> tuple[Any, str]:
        """Returns the module or class that has the name, and its last part; or raises."""
        *outer, last = self.path.split(".")
        try:
            owner = functools.reduce(getattr, outer, importlib.import_module(self.module))
            found = getattr(owner, last)
        except AttributeError:
            raise LookupError(f"{self.module} has no {self.path}") from None
        for word in self.words:
            if not (_has(found, word) if isinstance(found, type) else self._says(found, word)):
                raise LookupError(f"{self.module}.{self.path} has no {word}")
        return owner, last

    def _says(self, function: Any, word: str) -> bool:
        """A job may have put a function of its own there, which shows nothing of the release."""
        function = inspect.unwrap(getattr(function, "__func__", function))
        home = getattr(function, "__globals__", {}).get("__name__")
        return home != self.module or word in _words_in(function.__code__)


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def _has(cls: type, word: str) -> bool:
    """Finds a member, a field, or an attribute that one of the methods assigns."""
    members = [*map(vars, cls.__mro__[:-1]), getattr(cls, "__dataclass_fields__", {})]
    if any(word in each for each in members):
        return True
    methods = [each for of_base in members for each in of_base.values() if callable(each)]
    return any(
        bytes([dis.opmap["STORE_ATTR"], code.co_names.index(word) % 256]) in code.co_code
        for code in (getattr(inspect.unwrap(each), "__code__", None) for each in methods)
        if code and word in code.co_names
    )


def _words_in(value: object) -> Iterator[object]:
    if isinstance(value, CodeType):
        value = *value.co_varnames, *value.co_cellvars, *value.co_names, *value.co_consts
    for each in value if isinstance(value, tuple | frozenset) else ():
        yield from (each, *_words_in(each))
