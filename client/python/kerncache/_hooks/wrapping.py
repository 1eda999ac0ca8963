"""Wraps another package's functions, provided that they look as expected."""

import dataclasses
import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from kerncache._hooks.imports import when_imported
from kerncache._report import log, warn_once

Function = Callable[..., Any]
_Wrapper = TypeVar("_Wrapper", bound=Function)


@dataclasses.dataclass(frozen=True)
class _Patch:
    module: str
    names: tuple[str, ...]
    wrapper: Function
    may_raise: bool
    optional: bool

    def is_left_out(self) -> bool:
        return self.optional and not hasattr(sys.modules[self.module], self.names[0])

    def locate(self) -> tuple[Any, str]:
        """Returns the module or class that holds the function, and its name there."""
        for name in self.names:
            *classes, attribute = name.split(".")
            owner = sys.modules[self.module]
            for step in classes:
                owner = getattr(owner, step, None)  # type: ignore[assignment]
            if attribute in getattr(owner, "__dict__", {}):
                self._check_parameters(name, _unbound(vars(owner)[attribute]))
                return owner, attribute
        raise LookupError(f"{self.module} has no {self.names[0]}")

    def _check_parameters(self, name: str, function: Function) -> None:
        _, *taken = inspect.signature(self.wrapper).parameters.values()
        named = [each.name for each in taken if each.kind is each.POSITIONAL_OR_KEYWORD]
        found = list(inspect.signature(function).parameters)
        if named != (found if len(named) == len(taken) else found[: len(named)]):
            raise LookupError(f"{self.module}.{name} takes ({', '.join(found)})")


class Hook:
    """Wrappers that only make sense together. If one does not fit, all of them stand aside.

    A hook that `needs` something, such as a later release of its package, is never installed.
    """

    def __init__(self, name: str, needs: str | None = None) -> None:
        self.name = name
        self.needs = needs
        self._patches: list[_Patch] = []
        self._on = True

    def wraps(
        self, module: str, *names: str, may_raise: bool = False, optional: bool = False
    ) -> Callable[[_Wrapper], _Wrapper]:
        """Declares a wrapper for the first of `names` that the module has.

        The wrapper gets the original function and then its arguments. The parameters that it names
        must be the original's first ones, and all of them unless it takes *args or **kwargs.
        Unless it `may_raise`, an exception of its own costs a warning, and the original serves.
        An `optional` function is one that only some releases have.
        """

        def declare(wrapper: _Wrapper) -> _Wrapper:
            self._patches.append(_Patch(module, names, wrapper, may_raise, optional))
            return wrapper

        return declare

    def install(self) -> None:
        for patch in () if self.needs else self._patches:
            when_imported(patch.module, functools.partial(self._apply, patch))

    def find_problem(self) -> str | None:
        """Imports what the hook wraps, and says what does not fit."""
        try:
            for patch in self._patches:
                importlib.import_module(patch.module)
                if not patch.is_left_out():
                    patch.locate()
        except Exception as error:
            return str(error)
        return None

    def _apply(self, patch: _Patch) -> None:
        if patch.is_left_out():
            return
        try:
            owner, attribute = patch.locate()
        except Exception as error:
            self._on = False
            warn_once(self.name, f"not caching {self.name}: {error}; see `python -m kerncache`")
            return
        member = vars(owner)[attribute]
        original = _unbound(member)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if not self._on:
                return original(*args, **kwargs)
            if patch.may_raise:
                return patch.wrapper(original, *args, **kwargs)
            return self._call_safely(patch.wrapper, original, args, kwargs)

        if isinstance(owner, ModuleType):
            _rebind(owner, original, wrapped)
        else:
            setattr(owner, attribute, wrapped if member is original else type(member)(wrapped))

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


class Setup(Hook):
    """For a package that is set up from outside: `attach` runs once one of `modules` has."""

    def __init__(
        self,
        name: str,
        modules: tuple[str, ...],
        find_misfit: Callable[[str], str | None],
        attach: Callable[[], None],
    ) -> None:
        super().__init__(name)
        self._modules = modules
        self._find_misfit = find_misfit
        self._attach = attach

    def install(self) -> None:
        for module in self._modules:
            when_imported(module, functools.partial(self._set_up, module))

    def find_problem(self) -> str | None:
        for module in self._modules:
            try:
                importlib.import_module(module)
                if problem := self._find_misfit(module):
                    return problem
            except Exception as error:
                absent = error.name if isinstance(error, ModuleNotFoundError) else None
                if not f"{module}.".startswith(f"{absent}."):
                    return str(error)
        return None

    def _set_up(self, module: str) -> None:
        try:
            if not (problem := self._find_misfit(module)):
                return self._attach()
        except Exception as error:
            problem = str(error)
        warn_once(self.name, f"not caching {self.name}: {problem}; see `python -m kerncache`")


def _unbound(member: Any) -> Any:
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _rebind(owner: ModuleType, original: Function, wrapped: Function) -> None:
    """Also reaches its aliases, and the modules that have already imported it by name."""
    names = [name for name, value in vars(owner).items() if value is original]
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            # vars() would make a module that is loaded lazily run.
            namespace = object.__getattribute__(module, "__dict__")
            for name in names:
                if namespace.get(name) is original:
                    namespace[name] = wrapped
