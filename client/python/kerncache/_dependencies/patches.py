"""Finds what a job has changed in a compiler's own modules, classes, functions and tables.

Each is copied when its import ends, and later compared with the copy.
"""

import atexit
import builtins
import contextlib
import dataclasses
import gc
import inspect
import itertools
import operator
import re
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any, Generic, TypeVar

from kerncache._dependencies.fingerprint import ADDRESS, ATOMS
from kerncache._dependencies.instances import HEAP_TYPE, MISSING
from kerncache._dependencies.origin import is_code, is_users, users_code_in
from kerncache._dependencies.tables import Table, is_table
from kerncache._report import warn_on_error

_T = TypeVar("_T")

_CONSTANTS = {*ATOMS, tuple, frozenset, dict, list, set} - {type(None)}
_PLACE = operator.attrgetter("place")
_COUNTERS = (type(None), bool, int, float)


@dataclasses.dataclass(frozen=True)
class Patch:
    # As in "torch.nn.functional:gelu" or "torch._inductor.lowering:lowerings[aten.mul.Tensor]".
    place: str
    value: object
    # In a table.
    key: object = None


@dataclasses.dataclass(eq=False)
class _Namespace:
    module: str
    cls: type | None
    live: dict[str, Any]
    imported: dict[str, Any]

    def place(self, name: str) -> str:
        return f"{self.module}:{self.cls.__qualname__ + '.' if self.cls else ''}{name}"

    def source_has(self, pattern: str) -> bool:
        with contextlib.suppress(OSError, TypeError):
            return bool(re.search(pattern, inspect.getsource(sys.modules[self.module]), re.M))
        return False


class _FunctionPart:
    """An attribute of functions that can be replaced in place. Parallel lists are the quickest."""

    def __init__(self, name: str) -> None:
        self._get, self._is_code = operator.attrgetter(name), name == "__code__"
        self._functions: list[FunctionType] = []
        self._values: list[object] = []

    def add(self, functions: list[FunctionType]) -> None:
        functions = list(filter(self._get, functions))
        self._functions += functions
        self._values += map(self._get, functions)

    def replaced(self) -> Iterator[Patch]:
        values = list(map(self._get, self._functions))
        if self._is_code and values == self._values:  # Quicker, but equal defaults may differ.
            return
        differs = map(operator.is_not, values, self._values)
        for each in itertools.compress(self._functions, differs):
            yield Patch(
                f"{each.__module__}:{each.__qualname__}", [each, each.__code__, each.__defaults__]
            )


class _Containers(Generic[_T]):
    """Finds the owners of those that have changed, among thousands, without running Python."""

    def __init__(self, version_of: Callable[[Any], object]) -> None:
        self.version_of = version_of
        self._owners: list[_T] = []
        self._containers: list[object] = []
        self._versions: list[object] = []

    def add(self, owner: _T, container: object, version: object) -> None:
        """With None for its version, it counts as changed."""
        self._owners.append(owner)
        self._versions.append(version)
        self._containers.append(container)

    def changed(self) -> Iterator[_T]:
        """Since the last loop over this that ran to its end."""
        versions = list(map(self.version_of, self._containers))
        yield from itertools.compress(self._owners, map(operator.ne, versions, self._versions))
        self._versions[: len(versions)] = versions

    def use(self, version_of: Callable[[Any], object]) -> None:
        changed = set(self.changed())
        self.version_of = version_of
        pairs = zip(self._owners, self._containers, strict=True)
        self._versions = [None if owner in changed else version_of(each) for owner, each in pairs]


@dataclasses.dataclass(frozen=True)
class Rules:
    """Tell a job's changes to a package from those that the package makes itself."""

    package: str
    # The modules whose constants and tables count. Elsewhere, most are the state of a running job.
    compiling: tuple[str, ...]
    # The modules whose functions the package puts in the place of its other ones.
    patching: tuple[str, ...] = ()
    # Whether a table's entry with this key counts, whatever its value.
    is_registered: Callable[[object], bool] = lambda key: False
    # Returns something that differs once a dict has changed.
    version_of: Callable[[dict[str, Any]], object] = dict.copy


class Patches:
    """`is_late` says that the job has had time to patch the modules that are loaded."""

    def __init__(self, rules: Rules, is_late: bool) -> None:
        self._rules = rules
        self._seen: set[object] = set()  # The names of modules, and the ids of classes and tables.
        self._namespaces = _Containers[_Namespace](rules.version_of)
        self._replaced: dict[_Namespace, dict[str, Patch]] = {}
        self._earlier: set[str] = set()  # The places of those when the outermost block began.
        self._tables: dict[str, Table] = {}  # By place.
        self._ever_changed: dict[str, Table] = {}  # Only these can have edits.
        self._dicts, self._lists = _Containers[str](rules.version_of), _Containers[str](list)
        self._function_parts = _FunctionPart("__code__"), _FunctionPart("__defaults__")
        self._rewritten: list[Patch] | None = None  # Kept while a block is open, as it is slow.
        self._open_blocks = 0
        self._modules_version: object = None  # That of `sys.modules`, if all in it have been seen.
        self._copy_new_modules(is_late)
        # Python would tear down modules that are still referred to in an order that torch's
        # destructors do not expect. Any later use of this object raises, which makes a miss.
        atexit.register(vars(self).clear)

    def use_versions(self, version_of: Callable[[dict[str, Any]], object]) -> None:
        """Replaces that of the rules, as when a quicker one has been imported."""
        self._namespaces.use(version_of)
        self._dicts.use(version_of)

    @contextlib.contextmanager
    def own_changes(self) -> Iterator[None]:
        """Open while the package is imported or compiles. What it changes then is no patch."""
        if not vars(self):  # The process is ending.
            yield
            return
        with warn_on_error("looking for patches"):
            self._begin_own_changes()
        try:
            yield
        finally:
            with warn_on_error("looking for patches"):
                self._end_own_changes()

    def _begin_own_changes(self) -> None:
        if not self._open_blocks:
            self._find_edits()
            self._earlier = {patch.place for patch in self._find_replaced()}
            self._rewritten = None
        self._open_blocks += 1

    def _end_own_changes(self) -> None:
        self._open_blocks = max(self._open_blocks - 1, 0)
        if not self._open_blocks:
            for table in self._changed_tables():
                table.accept_changes()
            self._find_replaced()
            for namespace, patches in self._replaced.items():
                for name, patch in list(patches.items()):
                    if not self._outlasts_block(patch):
                        namespace.imported[name] = patches.pop(name).value
        self._copy_new_modules(is_late=False)

    def _outlasts_block(self, patch: Patch) -> bool:
        return patch.place in self._earlier or bool(users_code_in(patch.value))

    def find(self) -> list[Patch]:
        # The module that was imported last was still unfinished when its block ended.
        if not self._open_blocks:
            self._copy_new_modules(is_late=False)
        # One block may compile several graphs. A later one must not depend on what the first
        # has changed, since a job that finds the first in the cache never changes that.
        replaced = filter(
            self._outlasts_block if self._open_blocks else None, self._find_replaced()
        )
        if self._rewritten is None or not self._open_blocks:
            self._rewritten = [each for part in self._function_parts for each in part.replaced()]
        return sorted([*replaced, *self.edits(), *self._rewritten], key=_PLACE)

    def edits(self) -> list[Patch]:
        """Only those in tables."""
        self._find_edits()
        found = (
            Patch(f"{place}[{ADDRESS.sub('', str(key))}]", value, key)
            for place, table in list(self._ever_changed.items())
            for key, value in table.edits.items()
        )
        return sorted(found, key=_PLACE)

    def _find_replaced(self) -> list[Patch]:
        for each in self._namespaces.changed():
            self._replaced[each] = dict(self._compare(each))
        return [patch for patches in list(self._replaced.values()) for patch in patches.values()]

    def _find_edits(self) -> None:
        for table in () if self._open_blocks else self._changed_tables():
            table.find_edits()

    def _changed_tables(self) -> Iterator[Table]:
        for place in itertools.chain(self._dicts.changed(), self._lists.changed()):
            self._ever_changed[place] = self._tables[place]
            yield self._ever_changed[place]

    def _copy_new_modules(self, is_late: bool) -> None:
        if (version := self._namespaces.version_of(sys.modules)) == self._modules_version:
            return
        new = set(itertools.filterfalse(self._seen.__contains__, list(sys.modules)))
        own = {name for name in new if str(name).startswith(self._rules.package)}
        self._seen |= new - own
        for name in sorted(own):
            module = sys.modules.get(name)
            if self._is_own(name) and issubclass(type(module), ModuleType):
                namespace = object.__getattribute__(module, "__dict__")
                is_unfinished = getattr(namespace.get("__spec__"), "_initializing", False)
                if is_unfinished and name != self._rules.package:
                    version = None
                    continue
                directory = f"/{self._rules.package}/"
                if directory in (namespace.get("__file__") or directory):  # Else it is generated.
                    self._copy(_Namespace(name, None, namespace, namespace.copy()), is_late)
            self._seen.add(name)
        self._modules_version = version

    def _copy(self, namespace: _Namespace, is_late: bool) -> None:
        version = self._namespaces.version_of(namespace.live)
        has_tables = namespace.module.startswith(self._rules.compiling)
        functions, foreign = [], []
        for name, value in namespace.imported.items():
            if (cls := type(value)) is FunctionType:
                home = value.__globals__.get("__name__")
                if home == namespace.module or (namespace.cls and self._is_own(home)):
                    functions.append(value)
                elif is_users(home):
                    foreign.append(name)
            elif issubclass(cls, type):
                self._copy_class(value, is_late)
            elif has_tables and not name.startswith("__"):
                self._copy_table(namespace.place(name), value, is_late)
        if is_late:
            foreign = [k for k, v in namespace.imported.items() if is_code(v) and users_code_in(v)]
        for name in foreign:
            package = str(getattr(namespace.imported[name], "__module__", "")).partition(".")[0]
            if self._is_own(package) or not namespace.source_has(rf"\b(import|from) {package}\b"):
                namespace.imported[name], version = object, None  # Stands for the lost original.
        self._namespaces.add(namespace, namespace.live, version)
        for part in self._function_parts:
            part.add(functions)

    def _copy_class(self, cls: type, is_late: bool) -> None:
        if id(cls) not in self._seen and cls.__flags__ & HEAP_TYPE and self._is_own(cls.__module__):
            self._seen.add(id(cls))
            (live,) = gc.get_referents(vars(cls))  # The dict behind the read-only view.
            self._copy(_Namespace(cls.__module__, cls, live, live.copy()), is_late)

    def _copy_table(self, place: str, value: Any, is_late: bool) -> None:
        """The attributes of one of the compiler's objects, such as a template, are a table too."""
        cls = type(value)
        is_object = not is_table(cls)
        if is_object:
            if not (cls.__module__.startswith(self._rules.compiling) and cls.__dictoffset__):
                return
            value = object.__getattribute__(value, "__dict__")
        if id(value) not in self._seen and value is not sys.modules:
            self._seen.add(id(value))
            containers = self._dicts if isinstance(value, dict) else self._lists
            version = None if is_late else containers.version_of(value)
            self._tables[place] = Table(
                value,
                lambda entry: not (is_object and type(entry) in _COUNTERS),
                self._rules.is_registered,
                is_late,
            )
            containers.add(place, value, version)

    def _is_own(self, module: object) -> bool:
        return str(module).partition(".")[0] == self._rules.package

    def _compare(self, namespace: _Namespace) -> Iterator[tuple[str, Patch]]:
        live, imported = namespace.live.copy(), namespace.imported
        for name in live.keys() | imported.keys():
            new, old = live.get(name, MISSING), imported.get(name, MISSING)
            if new is not old and self._is_patch(namespace, name, old, new):
                yield name, Patch(namespace.place(name), new)

    def _is_patch(self, namespace: _Namespace, name: str, old: Any, new: Any) -> bool:
        compiles = namespace.module.startswith(self._rules.compiling)
        if old is MISSING:
            if name.startswith("__") and not namespace.cls:  # As are the globals that Dynamo adds.
                return False
            # A new name that hides no other is only used by those who know of it.
            outer = namespace.cls.__mro__[1:] if namespace.cls else [builtins]
            old = next((vars(each)[name] for each in outer if name in vars(each)), MISSING)
        if users_code_in(new):
            return compiles or is_code(old)
        if is_code(old):
            function = getattr(new, "__func__", None) or getattr(new, "fget", new)
            home = getattr(function, "__globals__", {}).get("__name__", "")
            if home.startswith(("kerncache", *self._rules.patching)):
                return False
            return bool(namespace.cls) or not _is_assigned(namespace, name)
        if not (compiles and type(old) in _CONSTANTS) or old is MISSING:
            return False
        return name.isupper() if namespace.cls else not _is_assigned(namespace, name)


def _is_assigned(namespace: _Namespace, name: str) -> bool:
    """Whether the module keeps its own state in this global."""
    return namespace.source_has(rf"^\s*global\b.*\b{re.escape(name)}\b")
