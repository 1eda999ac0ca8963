"""What tracing a frame leaves behind, and how a hit leaves the same."""

import dataclasses
import functools
import importlib
import types
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kerncache._hooks.wrapping import Function
from kerncache._tools.torch import internals
from kerncache._tools.torch.frames.backends import Backend
from kerncache._tools.torch.frames.frame import Frame
from kerncache._tools.torch.frames.proof.sources import Sources


@dataclasses.dataclass(frozen=True)
class Resumption:
    """A function that goes on after a graph break, or that runs the code around one."""

    code: types.CodeType
    # Whose globals it has, unless they are the frame's.
    module: str | None
    # If so, the global is a function that makes it from a closure.
    takes_closure: bool

    def link(self, frame: Frame) -> Function:
        namespace = vars(importlib.import_module(self.module)) if self.module else frame.globals
        make = functools.partial(types.FunctionType, self.code, namespace, None, None)
        return make if self.takes_closure else make()


@dataclasses.dataclass
class Result:
    # None if Dynamo gave up on the frame, which then runs as it is.
    code: types.CodeType | None
    # What Dynamo is to do with later calls, and with those that they make: FrameActions.
    strategy: tuple[int, int]
    # The globals that the code calls.
    globals: dict[str, Backend | types.CodeType | Resumption | Function]
    # The entries of Frame.profile that have changed.
    sizes_seen: dict[str, Any]
    marked: list[tuple[Any, bool]]
    # For each graph, the sources of the tensors that it holds.
    held: list[list[Any]]
    # Code that Dynamo has made to run as it is, such as that of a comprehension with a graph break.
    skipped: list[types.CodeType]

    def link(self, frame: Frame, graphs: Sequence[Function]) -> dict[str, object]:
        linked: dict[str, object] = {}
        for name, value in self.globals.items():
            if isinstance(value, Backend):
                linked[name] = value.link(graphs)
            elif isinstance(value, Resumption):
                linked[name] = value.link(frame)
            else:
                linked[name] = value
        return linked

    def install(
        self, frame: Frame, sources: Sources, guards: Any, new_globals: Mapping[str, object]
    ) -> Any:
        """Returns what Dynamo's `_compile` would have."""
        self._mark_static(sources)
        frame.profile.update(self.sizes_seen)
        internals.pgo.put_code_state()
        native, results = internals.C._dynamo.eval_frame, internals.dynamo_types
        strategy = native._FrameExecStrategy(*map(native._FrameAction, self.strategy))
        if not self.code:
            return results.ConvertFrameReturn(strategy)

        code = self.code
        for each in self.skipped:
            internals.eval_frame.skip_code(each)
        internals.dynamo_utils.orig_code_map[code] = frame.code
        internals.convert_frame.output_codes.add(code)
        internals.dynamo_utils.CleanupManager.instance[code] = [
            internals.dynamo_utils.CleanupHook.create(frame.globals, name, value)
            for name, value in new_globals.items()
        ]
        number = frame.arguments["compile_id"]
        guarded = results.GuardedCode(code, guards, number, f"Torch-Compiled Region: {number}")
        return results.ConvertFrameReturn(strategy, guarded_code=guarded)

    def _mark_static(self, sources: Sources) -> None:
        """Later frames go by these marks, to tell which inputs a CUDA graph need not copy."""
        for source, guard in self.marked:
            value = sources.value(source)
            is_module = isinstance(value, torch.nn.Module)
            for tensor in [*value.parameters(), *value.buffers()] if is_module else [value]:
                internals.decorators.mark_static_address(tensor, guard=guard)
