"""Wraps another package's functions, provided that all that the wrappers rely on is there."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, ClassVar, TypeVar

from kerncache._hooks import imports
from kerncache._hooks.names import Module, Name
from kerncache._report import log, warn_once

Function = Callable[..., Any]
Table = Mapping[Module | str, Sequence[str]]
_Wrapper = TypeVar("_Wrapper", bound=Function)


class Hook:
    """One feature's hold on another package: the names that it `wraps`, and those that it `uses`.

    If one of them does not fit, its wrappers only call the originals, and a `Kind` that needs the
    hook neither stores nor serves. The check imports their modules, so it waits for the first use.

    `needs` are the hooks without which this one could give a wrong result. A hook has nothing to do
    until the module `once` has been imported. `lacks` names what the feature requires and this
    installation does not have, such as a later release, which is no fault.
    """

    all: ClassVar[list["Hook"]] = []

    def __init__(
        self,
        name: str,
        wraps: Table | None = None,
        uses: Table | None = None,
        needs: Sequence["Hook"] = (),
        once: Module | None = None,
        lacks: Callable[[], str] = str,
        package: str = "",
    ) -> None:
        self.name, self.needs, self._once, self.lacks = name, list(needs), once, lacks
        self.wrapped = [Name(m, each) for m, names in (wraps or {}).items() for each in names]
        self.used = [Name(m, each) for m, names in (uses or {}).items() for each in names]
        self.package = package or [*self.wrapped, *self.used][0].module.partition(".")[0]
        self._installed: set[Name] = set()
        self._problem = ""
        self._checked = False
        self.all.append(self)

    def wraps(
        self, *endings: str, may_raise: bool = False, only_if: Callable[[], object] | None = None
    ) -> Callable[[_Wrapper], _Wrapper]:
        """Installs a wrapper for the names in the hook's table that have one of these endings.

        The wrapper gets the original function and then its arguments. The parameters that it names
        must be the original's first ones, and all of them unless it takes *args or **kwargs.
        Unless it `may_raise`, an exception of its own costs a warning, and the original serves.
        While `only_if` is false, a call goes to the original and does not set off the hook's check.
        """

        def install(wrapper: _Wrapper) -> _Wrapper:
            for name in self.wrapped:
                if f".{name.path}".endswith(tuple(f".{each}" for each in endings)):
                    patch = functools.partial(self._patch, name, wrapper, may_raise, only_if)
                    imports.when_imported(name.module, patch)
            return wrapper

        return install

    def fits(self) -> bool:
        """Whether this hook and all that it needs are in order. If not, it has warned."""
        return self._is_idle() or (self._is_on() and all(each.fits() for each in self.needs))

    def find_problem(self) -> str:
        """Imports the hook's own modules, and says what does not fit."""
        try:
            for name in filter(Name.applies, [*self.wrapped, *self.used]):
                name.check()
                if name in self.wrapped and name not in self._installed:
                    return self._problem or f"{name.module}.{name.path} could not be wrapped"
        except Exception as error:
            return str(error)
        return self._problem

    def switch_off(self, problem: str) -> None:
        self._problem, self._checked = self._problem or problem, True
        cause = f"not caching what needs the hook for {self.name}: {problem}"
        warn_once(self.name, f"{cause}; local caches work as usual; see `python -m kerncache`")

    def _is_idle(self) -> bool:
        return self._once is not None and self._once.module_name not in sys.modules

    def _is_on(self) -> bool:
        if not self._checked:
            modules = (name.module for name in [*self.wrapped, *self.used])
            if self._is_idle() or self.lacks() or not imports.can_import_now(modules):
                return False
            if problem := self.find_problem():
                self.switch_off(problem)
            self._checked = True
        return not self._problem

    def _patch(
        self, name: Name, wrapper: Function, may_raise: bool, only_if: Callable[[], object] | None
    ) -> None:
        try:
            if self.lacks() or not name.applies():
                return
            owner, attribute = name.check()
            member = vars(owner)[attribute]
            original = getattr(member, "__func__", member)  # Of a static or class method.
            _check_parameters(name, original, wrapper)
        except Exception as error:
            return self.switch_off(str(error))

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if (only_if and not only_if()) or not self._is_on():
                return original(*args, **kwargs)
            if may_raise:
                return wrapper(original, *args, **kwargs)
            return self._call_safely(wrapper, original, args, kwargs)

        if isinstance(owner, ModuleType):
            _rebind(owner, original, wrapped)
        else:
            setattr(owner, attribute, wrapped if member is original else type(member)(wrapped))
        self._installed.add(name)

    def _call_safely(self, wrapper: Function, original: Function, args: Any, kwargs: Any) -> Any:
        # How the wrapper's last call of the original ended.
        results: list[Any] = []
        errors: list[Exception] = []

        def observed(*args: Any, **kwargs: Any) -> Any:
            errors.clear()
            try:
                results[:] = [original(*args, **kwargs)]
            except Exception as error:
                errors.append(error)
                raise
            return results[0]

        observed.__wrapped__ = original  # type: ignore[attr-defined]  # For its signature.
        try:
            return wrapper(observed, *args, **kwargs)
        except Exception as error:
            if errors and error is errors[0]:
                raise
            log.debug("in the hook for %s", self.name, exc_info=True)
            warn_once(self.name, f"gave up caching {self.name}: {type(error).__name__}: {error}")
            if errors:
                raise errors[0] from None
        finally:
            errors.clear()  # Its traceback holds this frame.
        return results[0] if results else original(*args, **kwargs)


def _check_parameters(name: Name, original: Function, wrapper: Function) -> None:
    _, *taken = inspect.signature(wrapper).parameters.values()
    named = [each.name for each in taken if each.kind is each.POSITIONAL_OR_KEYWORD]
    found = list(inspect.signature(original).parameters)
    if named != (found if len(named) == len(taken) else found[: len(named)]):
        raise LookupError(f"{name.module}.{name.path} takes ({', '.join(found)})")


def _rebind(owner: ModuleType, original: Function, wrapped: Function) -> None:
    """Also reaches its aliases, and the modules that have already imported it by name."""
    names = [name for name, value in vars(owner).items() if value is original]
    modules = list(sys.modules.values())
    # As its import ends, only the modules that were imported meanwhile can have taken a name.
    is_new = getattr(owner.__spec__, "_initializing", False)
    for module in modules[list(sys.modules).index(owner.__name__) :] if is_new else modules:
        if issubclass(type(module), ModuleType):
            # vars() would make a module that is loaded lazily run.
            namespace = object.__getattribute__(module, "__dict__")
            for name in names:
                if namespace.get(name) is original:
                    namespace[name] = wrapped
