"""Times Dynamo's tracing and Inductor's compiles, and names the user's model for them."""

import collections
import functools
import inspect
import time
from collections.abc import Mapping
from types import CodeType, FunctionType
from typing import Any

import torch

from kerncache._dependencies.origin import is_users, wrapped_by
from kerncache._hooks.wrapping import Function
from kerncache._report import warn_on_error
from kerncache._session import context, process, session
from kerncache._tools.torch import internals
from kerncache._tools.torch.internals import FRAME_SPANS, GRAPH_SPANS
from kerncache.v1 import cache_pb2 as pb

_TAKES_ANYTHING = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_MAX_SEARCHED = 64

_signature = functools.cache(inspect.signature)


class _GraphSpan:
    """The step in which a graph's span is open."""


def name_and_place(code: CodeType, variables: Mapping[str, Any]) -> tuple[str, str]:
    """The model or function that a frame runs, and its FILE:LINE."""
    owner = variables.get("self")
    if is_wrapper(code) and (wrapped := _wrapped_in(variables)):
        owner, function = wrapped
        code = getattr(inspect.unwrap(function), "__code__", code)
    name = (
        code.co_name.removeprefix("torch_dynamo_resume_in_")
        if owner is None
        else type(owner).__name__
    )
    is_torchs = code.co_filename.startswith(torch.__path__[0] + "/")
    return (
        name,
        process.calling_line()
        if is_torchs
        else process.place(code.co_filename, code.co_firstlineno),
    )


def is_wrapper(code: CodeType) -> bool:
    """Whether it is likely a decorator's, whose name tells nothing."""
    return code.co_flags & _TAKES_ANYTHING == _TAKES_ANYTHING and code.co_argcount <= 1


def _wrapped_in(variables: Mapping[str, Any]) -> tuple[object, Function] | None:
    """The first model that a wrapper holds, with its `forward`, or else the user's function."""
    pending, function = collections.deque(variables.values()), None
    for _ in range(_MAX_SEARCHED):
        if not pending:
            break
        cls = type(each := pending.popleft())
        if issubclass(cls, torch.nn.Module):
            return each, cls.forward
        if cls is FunctionType and is_users(each.__module__):
            function = function or each
        pending += each[:1] if cls is tuple else wrapped_by(each)
    return (None, function) if function else None


@FRAME_SPANS.wraps("_compile", may_raise=True)
def _trace(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    started, texts = time.time_ns(), {}
    with warn_on_error("naming a model"):
        given = _signature(original).bind(*args, **kwargs).arguments
        subject, location = name_and_place(given["code"], given["locals"])
        texts = {"subject": subject, "location": location, "group": str(given["compile_id"])}
    try:
        return original(*args, **kwargs)
    finally:
        session.accounts.add_span(pb.TRACING, started, None, **texts)


@GRAPH_SPANS.wraps("compile_fx", "_compile_fx_inner")
def _compile_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if context.get(_GraphSpan):
        return original(*args, **kwargs)
    # A backward graph is compiled later, under the id of its forward.
    group = str(internals.guards_base.CompileContext.current_compile_id() or "")
    started = time.time_ns()
    try:
        with context.open(_GraphSpan, _GraphSpan()):
            return original(*args, **kwargs)
    finally:
        activity = pb.LOADING if context.may_still_hit else pb.COMPILING
        session.accounts.add_span(activity, started, group=group)
