"""Lets the plug-ins for graphs share MagiCompiler's pieces, each under what was really traced.

Its own directories are not shared. MagiCompiler names one by settings and source files, and
loads its pieces by number without a check, so a model of another size would be given them too.
"""

from pathlib import Path
from typing import Any
from unittest import mock

from kerncache._dependencies import watch
from kerncache._hashing import config_hash
from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Function, Hook
from kerncache._session import refresh
from kerncache._tools.torch import internals

_capture = Module("magi_compiler.magi_depyf.inspect.graph_capture")
_partition = Module("magi_compiler.passes.joint_graph.joint_graph_partition")

hook = Hook(
    "MagiCompiler's pieces",
    {
        "magi_compiler.magi_backend.magi_backend": ["CompilerManager.initialize_cache"],
        "magi_compiler.magi_depyf.timeline.core": ["emit_event"],
        _partition: ["get_compile_config", "CustomJointGraphPartitionFn.uuid"],
        _capture: ["install_graph_lowering_hook: _original_method compile_to_module"],
    },
    needs=[internals.PIECES],
)

# What MagiCompiler has put in the place of `GraphLowering.compile_to_module`.
_compile_and_log: Function


@hook.wraps("initialize_cache")
def _open_pieces(original: Function, self: Any, cache_dir: Path, *args: Any, **kwargs: Any) -> Any:
    refresh.discard_if_outdated(Path(cache_dir, "subgraph_indices.py"))
    return original(self, cache_dir, *args, **kwargs)


@hook.wraps("uuid")
def _name_partitioner(original: Function, self: Any) -> Any:
    """Torch's keys hold this. MagiCompiler's own leaves out the settings that it reads."""
    settings = _partition.get_compile_config().model_dump(mode="json", exclude={"cache_root_dir"})
    return config_hash([original(self), settings])


@hook.wraps("get_compile_config")
def _read_settings(original: Function) -> Any:
    """They need no record while they are in the key."""
    partitioner = internals.inductor_config.custom_partitioner_fn
    if not isinstance(partitioner, _partition.CustomJointGraphPartitionFn):
        return original()
    with watch.watching(None):
        return original()


@hook.wraps("emit_event")
def _log_event(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Its passes write a log, in a directory named for the time. No graph depends on that."""
    with watch.watching(None):
        return original(*args, **kwargs)


@hook.wraps("install_graph_lowering_hook")
def _log_generated_code(original: Function) -> None:
    """Its patch compiles, and then adds the code to that log. Only the first part is watched."""
    global _compile_and_log
    is_new = _capture._original_method is None
    original()
    if is_new:
        _compile_and_log = internals.inductor_graph.GraphLowering.compile_to_module
        internals.inductor_graph.GraphLowering.compile_to_module = _compile_to_module


def _compile_to_module(graph: Any) -> Any:
    module = _capture._original_method(graph)
    with watch.watching(None), mock.patch.object(_capture(), "_original_method", lambda _: module):
        return _compile_and_log(graph)
