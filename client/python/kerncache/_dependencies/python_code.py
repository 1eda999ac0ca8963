"""The facts about a user's Python that a compiler ran, or read.

global MODULE:NAME.ATTRIBUTE    a value that such code reads, which may be another function
import MODULE                   a module that it imports; a reader imports it too
variable NAME                   an environment variable
source MODULE                   a whole file, if code in it ran that has no name
"""

import contextlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from kerncache._dependencies import watch
from kerncache._dependencies.bytecode import module_of, reads_of, with_inner_code
from kerncache._dependencies.fingerprint import Fingerprinter, UncheckableError, resolve
from kerncache._hashing import config_hash

# Returns what a fact is about, given the rest of its name.
Sources = Mapping[str, Callable[[str], object]]


def _namespace(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _global(address: str) -> object:
    module, _, path = address.partition(":")
    return resolve(_namespace(module), path.split("."))


def _source(module: str) -> bytes:
    return Path(inspect.getfile(sys.modules[module])).read_bytes()


_SOURCES: Sources = {
    "global": _global,
    "import": lambda module: importlib.import_module(module).__name__,
    "variable": os.environ.get,
    "source": _source,
}


class Recorder:
    """Collects the facts of one value. `sources` are a tool's own, by the first word of a fact."""

    def __init__(self, sources: Sources | None = None) -> None:
        self._sources = {**_SOURCES, **(sources or {})}
        self._facts: dict[str, str] = {}
        self._met = Fingerprinter()
        # By identity, since equal code in two modules reads different globals.
        self._read: dict[int, CodeType] = {}
        self._ran: list[tuple[CodeType, dict[str, Any]]] = []
        self._words: set[str] = set()
        self._imports: dict[str, None] = {}
        self._old_modules: set[str] | None = None  # Known once a watch begins.
        self._failure: Exception | None = None

    def observe(self, fact: str) -> str:
        """Returns the digest that a fact has now, without recording anything."""
        return self._facts.get(fact) or Fingerprinter().digest(self._subject(fact))

    def add(self, fact: str) -> None:
        """The first look counts, for that is the state in which a reader will be."""
        if fact not in self._facts or self._met.in_never_run:
            with self._keeping_failure():
                self._facts.setdefault(fact, self._met.digest(self._subject(fact)))

    @property
    def has_met_users_code(self) -> bool:
        return bool(self._met.functions)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Adds what is read by the code that runs. Without this, all that could run counts."""
        if not watch.is_possible():
            yield
            return
        self._old_modules = set(sys.modules)
        with watch.watching(self._on_call):
            yield

    def finish(self) -> dict[str, str]:
        """Raises UncheckableError if a reader could not tell that the value is still right."""
        with self._keeping_failure():
            self._follow()
            covered = self._covered_code(self._met)
            for code, namespace in self._ran:
                if id(code) not in covered:
                    self._add_by_name(code, namespace)
                    covered = self._covered_code(self._met)
            self._follow()
        if self._failure:
            raise UncheckableError(str(self._failure)) from self._failure
        return self._facts

    def _subject(self, fact: str) -> object:
        source, _, rest = fact.partition(" ")
        return self._sources[source](rest)

    def _on_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if id(code) not in self._read and not watch.is_incidental(frame):
            self._ran.append((code, frame.f_globals))
            with self._keeping_failure():
                self._add_reads(code, frame.f_globals)

    def _add_reads(self, code: CodeType, namespace: dict[str, Any]) -> None:
        if id(code) in self._read:
            return
        self._read[id(code)] = code
        reads = reads_of(code)
        self._words |= reads.words
        for name, level in reads.imports:
            package = namespace.get("__package__")
            self._imports[importlib.util.resolve_name("." * level + name, package)] = None
        if module := module_of(namespace):
            for path in reads.globals:
                # Most are builtins. One that a later edit shadows then differs from "missing".
                self._add_global(module, ".".join(resolve(namespace, path)[0]))

    def _add_global(self, module: str, path: str) -> None:
        if self._old_modules is not None and module not in self._old_modules:
            self.add(f"import {module}")
        self.add(f"global {module}:{path}")

    def _follow(self) -> None:
        """Adds all that the facts so far lead to."""
        found = -1
        while found != len(self._facts) + len(self._read):
            found = len(self._facts) + len(self._read)
            watched = self._old_modules is not None
            for function in list(self._met.never_run if watched else self._met.functions):
                self._follow_unwatched(function)
            for name in filter(sys.modules.__contains__, list(self._imports)):
                self.add(f"import {name}")
                # `import a.b` gives the code `a`.
                self._met.modules |= dict.fromkeys([name, name.partition(".")[0]])
            for name in list(self._met.modules):
                self._add_attributes(name)
            if self._met.reads_environment:
                for word in sorted(filter(str.isupper, self._words)):
                    self.add(f"variable {word}")

    def _add_attributes(self, module: str) -> None:
        """For a module that the code holds in a variable: any word of the code may name one."""
        for word in sorted(self._words & _namespace(module).keys()):
            if f"{module}.{word}" in sys.modules:
                self.add(f"import {module}.{word}")
            self._add_global(module, word)

    def _follow_unwatched(self, function: Any) -> None:
        with self._met.as_never_run():
            for code in with_inner_code(function.__code__):
                self._add_reads(code, function.__globals__)

    def _add_by_name(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """For code that the compiler came upon in some way that no other fact shows."""
        module = module_of(namespace)
        for name, value in list(namespace.items()) if module else ():
            if callable(value) and getattr(value, "__module__", None) == module:
                trial = Fingerprinter()
                with contextlib.suppress(UncheckableError):
                    trial.digest(value)
                if id(code) in self._covered_code(trial):
                    return self._add_global(str(module), name)
        if not (module and namespace.get("__file__")):
            name = f"{code.co_name} of {namespace.get('__name__')}"
            raise UncheckableError(f"it ran {name}, which another process could not find")
        self.add(f"source {module}")

    @staticmethod
    def _covered_code(met: Fingerprinter) -> set[int]:
        return {id(code) for each in met.functions for code in with_inner_code(each.__code__)}

    @contextlib.contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure = self._failure or error


def digest_with_all_it_reads(value: object) -> str:
    """For a value that is at hand before the lookup, and can therefore be part of a key."""
    recorder = Recorder({"root": lambda _: value})
    recorder.add("root")
    return config_hash(recorder.finish())[:16]
