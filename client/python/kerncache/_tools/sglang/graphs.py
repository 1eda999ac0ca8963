"""Keeps the cache of graphs on under SGLang, which always switches Inductor's remote one off."""

from typing import Any

from kerncache._hooks.names import Module
from kerncache._hooks.optional import optional_hook
from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools.torch import switches

_interface = Module("sglang.srt.compilation.compiler_interface")

hook = optional_hook("SGLang's graphs", _interface, ["InductorAdaptor.compile"])


@hook.wraps("compile")
def _compile(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    with context.open(switches.UsersChoice, switches.UsersChoice(switches.fx_graphs())):
        return original(self, *args, **kwargs)
