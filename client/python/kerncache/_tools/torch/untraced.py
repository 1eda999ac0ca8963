"""Keeps Dynamo from tracing kerncache's callbacks, which Python may call in a compiled function."""

from kerncache._dependencies import watch
from kerncache._hooks import imports
from kerncache._tools.torch import internals

_frames = internals.C._dynamo.eval_frame
_with_all_it_calls = _frames._FrameExecStrategy(
    _frames._FrameAction.SKIP, _frames._FrameAction.SKIP
)
for _callback in (*watch.CALLBACKS, *imports.CALLBACKS):
    _frames.set_code_exec_strategy(_callback.__code__, _with_all_it_calls)
