"""Shares what CuTe DSL's passes make of a traced module, which includes the kernels' cubins."""

import io
import platform
import re
from typing import Any, NamedTuple

from kerncache._dependencies import native_files
from kerncache._dependencies.instances import UncheckableError
from kerncache._hashing import config_hash
from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Files, Form, Item, Kind, context, refresh, session
from kerncache._tools import packages

_ir = Module("cutlass._mlir.ir")
_NO_PASSES = "builtin.module()"
_LIBRARIES = re.compile(r"link-libraries='([^']*)'")
_KEEPS_LOCATIONS = re.compile(r"(preserve-line-info|enable-assertions)=true|debug")
_ASKS_FOR_REMARKS = ("remark_output", "collect_compiler_diagnostics")
_PACKAGE = packages.Package("cutlass")

hook = Hook(
    "CuTe DSL's kernels",
    wraps={
        "cutlass.base_dsl.dsl": ["BaseDSL.generate_mlir"],
        "cutlass.base_dsl.compiler": ["Compiler.compile"],
        "cutlass.base_dsl.cache_helpers": ["load_cache_from_path"],
    },
    uses={
        "cutlass.base_dsl.compiler": [
            "Compiler: _post_compile_hook",
            # Older releases ignore the module that `compile` returns.
            "Compiler.compile_and_jit: return_module",
        ],
        "cutlass.base_dsl.env_manager": ["EnvironmentVarManager: no_cache disable_file_caching"],
        "cutlass.base_dsl.cache_helpers": ["get_default_generated_ir_path"],
    },
)


def _comparable(files: Files) -> Form:
    return Form({"the lowered module": _ir.Module.parse(files[""]).operation.get_asm()})


LOWERED = Kind("cute", [hook], comparable=_comparable)


class _Function(NamedTuple):
    """The step in which the DSL traces and compiles a function that may be cached."""

    name: str


class Outcome:
    """A step in which the layer above learns whether the traced code was all that counted."""

    is_self_contained = False


def is_cached(dsl: Any) -> bool:
    return not (dsl.envar.no_cache or dsl.envar.disable_file_caching)


@hook.wraps("generate_mlir")
def _generate(
    original: Function,
    self: Any,
    funcBody: Any,
    function_name: str,
    gpu_module_attrs: Any,
    args: Any,
    kwonlyargs: Any,
    sig: Any,
    pipeline: Any,
    no_cache: bool,
    no_jit_engine: bool,
    compile_only: bool,
    *more: Any,
    **options: Any,
) -> Any:
    # `cute.compile` sets no_cache whatever the user wants.
    is_on = is_cached(self) and (compile_only or not no_cache)
    described = funcBody, function_name, gpu_module_attrs, args, kwonlyargs, sig, pipeline
    with context.open(_Function, _Function(funcBody.__qualname__) if is_on else None):
        return original(self, *described, no_cache, no_jit_engine, compile_only, *more, **options)


@hook.wraps("load_cache_from_path")
def _load_local(original: Function, dsl_name: str, file: str, *args: Any, **kwargs: Any) -> Any:
    """A function that is called without `cute.compile` has a file in the DSL's own directory."""
    if refresh.since() or LOWERED.is_checked():
        return None
    return original(dsl_name, file, *args, **kwargs)


@hook.wraps("compile")
def _compile(
    original: Function, self: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any
) -> Any:
    if not (function := context.get(_Function)):
        return original(self, module, pipeline, *args, **kwargs)
    try:
        item = _describe(function.name, module, pipeline, kwargs)
    except UncheckableError as error:
        session.accounts.count_bypass(LOWERED.name, function.name, str(error))
        return original(self, module, pipeline, *args, **kwargs)
    # The DSL's hook adds the entry point for TVM FFI. That is made of Python's signature, which is
    # not in the key. So the module is stored without it, and the hook also runs on a hit.
    add_entry_point = self._post_compile_hook
    bytecode = io.BytesIO()

    def save_and_continue(lowered: Any) -> None:
        with warn_on_error("saving a CuTe DSL module"):
            lowered.operation.write_bytecode(bytecode)
        if add_entry_point:
            add_entry_point(lowered)

    def make() -> Any:
        self._post_compile_hook = save_and_continue
        try:
            return original(self, module, pipeline, *args, **kwargs)
        finally:
            self._post_compile_hook = add_entry_point

    return session.make_once(
        LOWERED,
        describe=lambda: item,
        make=make,
        dump=lambda _: Artifact({"": bytecode.getvalue()}) if bytecode.tell() else None,
        load=lambda files: original(self, _ir.Module.parse(files[""]), _NO_PASSES, *args, **kwargs),
    )


def _describe(name: str, module: Any, pipeline: str, options: dict[str, Any]) -> Item:
    """The DSL's own hash changes with the path and the line numbers of the kernel's source."""
    if any(map(options.get, _ASKS_FOR_REMARKS)):
        raise UncheckableError("the job has asked for the compiler's remarks")
    passes = _LIBRARIES.sub("", pipeline)
    if re.search(r"dump-|-path=|/", passes):
        raise UncheckableError("its options name a file, as when PTX or cubins are to be kept")
    libraries = [
        path for paths in _LIBRARIES.findall(pipeline) for path in paths.split(",") if path
    ]
    has_locations = bool(_KEEPS_LOCATIONS.search(passes))
    text = module.operation.get_asm(enable_debug_info=has_locations, print_generic_op_form=True)
    native_files.forget_if_changed()
    for path in libraries:
        text = text.replace(f'"{path}"', native_files.digest(path))
    details = {
        "module": config_hash(text)[:16],
        "options": config_hash([passes, bool(options.get("warnings_as_errors"))])[:16],
        "libraries": config_hash(list(map(native_files.digest, libraries)))[:16],
    }
    if outcome := context.get(Outcome):
        outcome.is_self_contained = not (libraries or has_locations)
    return Item(f"{name}/{config_hash(details)[:32]}", environment(), details)


def environment() -> dict[str, str]:
    return {"cute_dsl": _PACKAGE.build, "machine": platform.machine()}
