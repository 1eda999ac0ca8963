"""Wraps another package's functions, provided that they look as expected."""

import dataclasses
import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from kerncache._plugins.imports import when_imported
from kerncache._report import warn_once

Function = Callable[..., Any]
_Wrapper = TypeVar("_Wrapper", bound=Function)


@dataclasses.dataclass(frozen=True)
class _Patch:
    module: str
    names: tuple[str, ...]
    wrapper: Function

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
    """Wrappers that only make sense together. If one does not fit, all of them stand aside."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._patches: list[_Patch] = []
        self._on = True

    def wraps(self, module: str, *names: str) -> Callable[[_Wrapper], _Wrapper]:
        """Declares a wrapper for the first of `names` that the module has.

        The wrapper gets the original function and then its arguments. The parameters that it names
        must be the original's first ones, and all of them unless it takes *args or **kwargs.
        """

        def declare(wrapper: _Wrapper) -> _Wrapper:
            self._patches.append(_Patch(module, names, wrapper))
            return wrapper

        return declare

    def install(self) -> None:
        for patch in self._patches:
            when_imported(patch.module, functools.partial(self._apply, patch))

    def find_problem(self) -> str | None:
        """Imports what the hook wraps, and says what does not fit."""
        try:
            for patch in self._patches:
                importlib.import_module(patch.module)
                patch.locate()
        except Exception as error:
            return str(error)
        return None

    def _apply(self, patch: _Patch) -> None:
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
            if self._on:
                return patch.wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        if isinstance(owner, ModuleType):
            _rebind(patch.module.partition(".")[0], attribute, original, wrapped)
        else:
            setattr(owner, attribute, wrapped if member is original else type(member)(wrapped))


def _unbound(member: Any) -> Any:
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _rebind(package: str, attribute: str, original: Function, wrapped: Function) -> None:
    """Also reaches the modules that have already done `from module import attribute`."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in (package, "__main__") and module is not None:
            namespace = vars(module)
            if namespace.get(attribute) is original:
                namespace[attribute] = wrapped
