"""Snapshots MagiCompiler's directories: restored as it opens one, saved as it completes one."""

from pathlib import Path
from typing import Any

from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error
from kerncache._session import refresh
from kerncache._tools.snapshot import Snapshot
from kerncache._tools.torch import internals
from kerncache._tools.torch.keys import graph_environment, tuning_environment

pieces = Hook(
    "MagiCompiler's pieces",
    {
        "magi_compiler.magi_backend.magi_backend": [
            "CompilerManager.initialize_cache",
            "CompilerManager.save_to_file",
        ]
    },
)
aot_files = Hook(
    "MagiCompiler's AOT files",
    {
        "magi_compiler.magi_backend.magi_compiler_base": [
            "MagiCompileState.load_aot_compile_artifacts",
            "MagiCompileState.save_aot_compile_artifacts",
        ]
    },
)


@pieces.wraps("initialize_cache")
def _open_pieces(original: Function, self: Any, cache_dir: Path, *args: Any, **kwargs: Any) -> Any:
    with warn_on_error("restoring MagiCompiler's pieces"):
        _restore(self, cache_dir)
    return original(self, cache_dir, *args, **kwargs)


@aot_files.wraps("load_aot_compile_artifacts")
def _open_aot_files(original: Function, self: Any) -> Any:
    directory, restored = Path(self.aot_compilation_path).parent, False
    with warn_on_error("restoring MagiCompiler's AOT files"):
        restored = _restore(self, directory)
    if restored:
        # It raises if the source has changed, where without the cache it would have compiled.
        with warn_on_error("loading MagiCompiler's AOT files"):
            return original(self)
        refresh.discard(directory)
    return original(self)


# It writes the index of its pieces last, once every piece exists for every size.
@pieces.wraps("save_to_file")
@aot_files.wraps("save_aot_compile_artifacts")
def _complete(original: Function, self: Any) -> Any:
    result = original(self)
    if snapshot := getattr(self, "_kerncache_snapshot", None):
        snapshot.save()
    return result


def _restore(owner: Any, directory: Path) -> bool:
    config, restored = owner.compile_config, False
    if not config.disable_cache and all(each.fits() for each in internals.BASIC):
        name = f"magi_compiler/{directory.relative_to(config.cache_root_dir)}"
        fields = {**graph_environment(), **tuning_environment()}
        owner._kerncache_snapshot = Snapshot(name, directory, config.hash, more_fields=fields)
        restored = owner._kerncache_snapshot.restore()
        owner._kerncache_snapshot.count_saving()  # It does nothing more if it was restored.
    return restored
