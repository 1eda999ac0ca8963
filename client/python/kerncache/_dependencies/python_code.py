"""The facts about a user's Python that a compiler ran, or read.

global MODULE:NAME.ATTRIBUTE    a value that such code reads, which may be another function
import MODULE                   a module that it imports; a reader imports it too
source MODULE                   a whole file, if code in it ran that has no name

`reads.py` and `side_effects.py` have more.
"""

import contextlib
import datetime
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from kerncache._dependencies import callers, reads, side_effects, watch
from kerncache._dependencies.bytecode import Reads, reads_of, resolve, with_inner_code
from kerncache._dependencies.fingerprint import Fingerprinter
from kerncache._dependencies.instances import MISSING, UncheckableError
from kerncache._dependencies.origin import module_of
from kerncache._hashing import config_hash

# Returns what a fact is about, given the rest of its name.
Sources = Mapping[str, Callable[[str], object]]

_READS_A_FILE = {"open", "read_text", "read_bytes"}
_READS_THE_DATE = {"now", "utcnow", "today"}
_MAX_SEARCHED_FUNCTIONS = 300


def _namespace(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _global(address: str) -> object:
    module, _, path = address.partition(":")
    followed, value = resolve(_namespace(module), names := path.split("."))
    return value if len(followed) == len(names) else (MISSING, followed, value)


def _source(module: str) -> bytes:
    return Path(inspect.getfile(sys.modules[module])).read_bytes()


_SOURCES: Sources = {
    "global": _global,
    "import": lambda module: importlib.import_module(module).__name__,
    "source": _source,
    "changes": lambda fact: None,
    **reads.SOURCES,
}


class Recorder:
    """Collects the facts of one value. `sources` are a tool's own, by the first word of a fact."""

    def __init__(
        self,
        sources: Sources | None = None,
        fingerprinter: Callable[[], Fingerprinter] = Fingerprinter,
    ) -> None:
        self._fingerprinter = fingerprinter
        self._sources = {**_SOURCES, **(sources or {})}
        # The digest that each subject had at the first look, and what the record says for it.
        self._digests: dict[str, str] = {}
        self._facts: dict[str, str] = {}
        # Facts of earlier values, which have shaped state that this one reads.
        self._inherited: dict[str, str] = {}
        self._met = fingerprinter()
        # By identity, since equal code in two modules reads different globals.
        self._read: dict[int, CodeType] = {}
        self._ran: list[tuple[CodeType, dict[str, Any]]] = []
        self.words: set[str] = set()
        self._imports: dict[str, None] = {}
        self._old_modules: set[str] | None = None  # Known once a watch begins.
        self._is_finished = False
        self._failure: Exception | None = None

    def observe(self, fact: str) -> str | None:
        """Returns the digest that a fact has now, without recording anything."""
        if known := self._facts.get(fact):
            return known
        return side_effects.as_recorded(fact, self._fingerprinter().digest(self._subject(fact)))[0]

    def add(self, fact: str) -> None:
        """The first look counts, for that is the state in which a reader will be."""
        if fact not in self._facts or self._met.in_never_run:
            with self._keeping_failure():
                digest = self._digests.setdefault(fact, self._met.digest(self._subject(fact)))
                recorded, causes = side_effects.as_recorded(fact, digest)
                self._facts.setdefault(fact, recorded)
                for cause, then in causes.items():
                    # A reader checked a global that has changed since when it hit that value.
                    if not cause.startswith("global ") or self.observe(cause) == then:
                        self._inherited[cause] = then

    @property
    def known(self) -> dict[str, str]:
        """The facts so far, even if they are not enough."""
        return self._inherited | self._facts

    @property
    def has_met_users_code(self) -> bool:
        return bool(self._met.users_code)

    def covers(self, code: CodeType) -> bool:
        """Whether a fact so far leads to this code of the user's."""
        return id(code) in self._met.users_code

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Adds what is read by the code that runs."""
        if not watch.is_possible():
            self._failure = UncheckableError(
                "debuggers or profilers keep its code from being watched"
            )
            yield
            return
        self._old_modules = set(sys.modules)
        with watch.watching(self):
            yield

    def on_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if id(code) not in self._read and not callers.is_incidental(frame):
            self._ran.append((code, frame.f_globals))
            with self._keeping_failure():
                self._explain_call(frame)
                self._add_reads(code, frame.f_globals)
                self._follow_modules()

    def on_read(self, facts: Iterator[str]) -> None:
        with self._keeping_failure():
            for fact in facts:
                source, _, name = fact.partition(" ")
                if source == "import":
                    self._imports[name] = None
                else:
                    self.add(fact)

    def finish(self) -> dict[str, str]:
        """Raises UncheckableError if a reader could not tell that the value is still right."""
        with self._keeping_failure():
            if self._old_modules is None and self.has_met_users_code:
                with self._met.as_never_run():  # Nothing was watched, so all that could run counts.
                    for fact in list(self._facts):
                        self.add(fact)
            self._follow()
            for code, namespace in self._ran:
                if not self.covers(code):
                    self._add_by_name(code, namespace)
            self._follow()
            if not self._is_finished:
                self._note_side_effects()
        self._is_finished = True
        if self._failure:
            raise UncheckableError(str(self._failure)) from self._failure
        return self.known

    def _explain_call(self, frame: FrameType) -> None:
        """A tool adds here the facts that tell how it came to call this code of the user's."""

    def _may_change(self, fact: str) -> bool:
        """Whether making the value may leave the subject of this fact changed for good."""
        return bool(self._ran)

    def _subject(self, fact: str) -> object:
        source, _, rest = fact.partition(" ")
        return self._sources[source](rest)

    def _add_reads(self, code: CodeType, namespace: dict[str, Any]) -> None:
        if id(code) in self._read:
            return
        self._read[id(code)] = code
        named = reads_of(code)
        self.words |= named.words
        for name, level in named.imports:
            package = namespace.get("__package__")
            self._imports[importlib.util.resolve_name("." * level + name, package)] = None
        if module := module_of(namespace):
            for path in named.globals:
                self._add_global(module, ".".join(resolve(namespace, path)[0]))
        _refuse_the_date(named, namespace)

    def _add_global(self, module: str, path: str) -> None:
        if self._old_modules is not None and module not in self._old_modules:
            self.add(f"import {module}")
        self.add(f"global {module}:{path}")

    def _follow(self) -> None:
        """Adds all that the facts so far lead to."""
        found = -1
        while found != len(self._facts) + len(self._read):
            found = len(self._facts) + len(self._read)
            for function in list(self._met.never_run):
                self._follow_unwatched(function)
            self._follow_modules()
            for name in self._imports.keys() - sys.modules.keys():
                self.add(f"package {name.partition('.')[0]}")
            if self._met.reads_environment:
                for word in sorted(self.words | set(filter(str.isidentifier, self._met.strings))):
                    self.add(f"variable {word}")

    def _follow_modules(self) -> None:
        for name in filter(sys.modules.__contains__, list(self._imports)):
            self.add(f"import {name}")
            # `import a.b` gives the code `a`.
            self._met.modules |= dict.fromkeys([name, name.partition(".")[0]])
        # Any word of the code may name an attribute of a module that it holds in a variable.
        with self._met.as_never_run() if self._old_modules is None else contextlib.nullcontext():
            for module in list(self._met.modules):
                for word in sorted(self.words & _namespace(module).keys()):
                    if f"{module}.{word}" in sys.modules:
                        self.add(f"import {module}.{word}")
                    self._add_global(module, word)

    def _follow_unwatched(self, function: Any) -> None:
        for code in with_inner_code(function.__code__):
            with self._met.as_never_run(), self._keeping_failure():
                self._add_reads(code, function.__globals__)
                if _READS_A_FILE.intersection(code.co_names):
                    raise UncheckableError(f"{function.__qualname__} may read a file")

    def _add_by_name(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """For code that the compiler came upon in some way that no other fact shows."""
        module = module_of(namespace)
        for name, value in list(namespace.items()) if module else ():
            is_defined_here = callable(value) and getattr(value, "__module__", None) == module
            if is_defined_here and id(code) in _code_held_by(value):
                return self._add_global(str(module), name)
        if not (module and namespace.get("__file__")):
            name = f"{code.co_name} of {namespace.get('__name__')}"
            raise UncheckableError(f"it ran {name}, which another process could not find")
        self.add(f"source {module}")

    def _note_side_effects(self) -> None:
        causes = {k: v for k, v in self._facts.items() if k.partition(" ")[0] in _SOURCES}
        for fact, before in list(self._digests.items()):
            if (
                self._may_change(fact)
                and (after := self._fingerprinter().digest(self._subject(fact))) != before
            ):
                side_effects.note(fact, before, after, causes)
                self.add(side_effects.PREFIX + fact)

    @contextlib.contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure = self._failure or error


def _code_held_by(value: object) -> Mapping[int, CodeType]:
    trial = Fingerprinter()
    with contextlib.suppress(UncheckableError):
        trial.digest(value)
    return trial.users_code


def _refuse_the_date(named: Reads, namespace: dict[str, Any]) -> None:
    """`datetime.now` is a native method, so neither the watch nor a fact would show it."""
    if _READS_THE_DATE & named.words:
        values: Iterable[object] = (resolve(namespace, path)[1] for path in named.globals)
        is_imported = ("datetime", 0) in named.imports
        if is_imported or any(x is datetime.date or x is datetime.datetime for x in values):
            raise UncheckableError("it reads the clock")


def digest_with_all_it_reads(value: object) -> str:
    """For a value that is at hand before the lookup, and can therefore be part of a key."""
    recorder = Recorder({"root": lambda _: value})
    recorder.add("root")
    return config_hash(recorder.finish())[:16]


class WordSearch(Recorder):
    """Finds the `words` of the user's code that a value could run, the nearest code first.

    An object of a large library leads to all of it, so the search may end before it `is_complete`.
    """

    def __init__(self, value: object) -> None:
        super().__init__({"root": lambda _: value})
        self.add("root")
        with contextlib.suppress(UncheckableError):
            self.finish()

    @property
    def is_complete(self) -> bool:
        return len(self._read) < _MAX_SEARCHED_FUNCTIONS

    def _add_reads(self, code: CodeType, namespace: dict[str, Any]) -> None:
        if self.is_complete:
            super()._add_reads(code, namespace)

    def _follow_modules(self) -> None:
        if self.is_complete:
            super()._follow_modules()
