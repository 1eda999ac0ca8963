"""Answers a library's call of `cute.compile` with an object file, and so skips the tracing.

The key is what the call was given. The record has all that the trace read besides.
"""

import functools
import inspect
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from kerncache import _environment
from kerncache._dependencies import side_effects, watch
from kerncache._dependencies.instances import UncheckableError
from kerncache._hashing import config_hash
from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Files, Form, Item, Kind, context, session
from kerncache._tools import machine_code
from kerncache._tools.cute import libraries, lowering
from kerncache._tools.cute.facts import TraceFacts, patches, settings_of
from kerncache._tools.torch.collectives import may_lease

_dsl = Module("cutlass.cutlass_dsl")
_provider = Module("cutlass.cutlass_dsl.tvm_ffi_provider")
_runtime = Module("cutlass.cute.runtime")
_wrappers = Module("tvm_ffi.utils.kwargs_wrapper")
_CONVERTS = "args_require_tvm_ffi_conversion"  # From release 4.9 on.

# Only a miss imports its module.
signatures = Hook(
    "CuTe DSL's signatures",
    {_provider: ["TVMFFIJitCompiledFunctionWithKwargs.__init__: kwargs_wrapper_spec"]},
    once=_provider,
)
hook = Hook(
    "CuTe DSL's traces",
    wraps={
        "cutlass.base_dsl.compiler": ["CompileCallable.__call__"],
        "cutlass.base_dsl.ast_preprocessor": ["DSLPreprocessor.transform"],
    },
    uses={
        "cutlass.base_dsl.compiler": ["CompileCallable: _compile_options"],
        "cutlass.base_dsl.dsl": [
            "BaseDSL: _trace_finalize_hooks _scoped_trace_finalize_hooks",
            "BaseDSL._lazy_initialize_dsl: _dsl_object",
            "BaseDSL._preprocess_and_replace_code: _original_code _preprocessed",
            "BaseDSL.jit_runner: _decorator_kind _decorator_location _dsl_cls",
        ],
        "cutlass.base_dsl.env_manager": ["EnvironmentVarManager.cache_key_str"],
        _runtime: ["_Tensor: __cache_key__ _use_32bit_stride _tvm_ffi_tensor", "load_module"],
    },
    needs=[lowering.hook, signatures],
)


def _comparable(files: Files) -> Form:
    return machine_code.comparable({"": pickle.loads(files[""])["content"]})


TRACED = Kind("cute", [hook], may_lease=may_lease, max_variants=4, comparable=_comparable)


class _Signature(dict[str, Any]):
    """The step in which a call compiles. It gets the names and defaults of the parameters."""


class _Exporter(NamedTuple):
    """Stands in for `export_to_c`, and spares it the export that has been done."""

    name: str
    content: bytes
    original: Callable[[], Function]

    def __call__(self, object_file_path: str, function_name: Any = None, **options: Any) -> None:
        if options or function_name != self.name or ".o" not in Path(object_file_path).suffixes:
            self.original()(object_file_path, function_name, **options)
        else:
            Path(object_file_path).write_bytes(self.content)


class _LoadedFunction:
    """Stands in for a compiled function: it can be called, and exported under its one name.

    Until its first call, any other use compiles it after all. Then it lets go of the arguments of
    `cute.compile`, which may hold large tensors.
    """

    def __init__(
        self, compile: Callable[[], Any], name: str, content: bytes, signature: dict[str, Any]
    ) -> None:
        self._compile: Callable[[], Any] | None = functools.cache(compile)
        self.export_to_c = _Exporter(name, content, lambda: self.__getattr__("export_to_c"))
        with tempfile.NamedTemporaryFile(suffix=".o") as file:
            file.write(content)
            file.flush()
            self._function = _runtime.load_module(file.name, enable_tvm_ffi=True)[name]
        self._call = self._function
        if signature:
            self._call = _wrappers.make_kwargs_wrapper(self._function, **signature)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._compile = None
        return self._call(*args, **kwargs)

    def __tvm_ffi_object__(self) -> Any:
        return self._function

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not self._compile:
            raise AttributeError(f"a kernel that kerncache has loaded has no {name}")
        return getattr(self._compile(), name)


@hook.wraps("__call__")
def _compile(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    def compile() -> Any:
        with patches.own_changes():
            return original(self, *args, **kwargs)

    if not (args and (name := libraries.exported_name()) and _may_skip_tracing(kwargs)):
        return compile()
    kernel = (args[0] if inspect.isroutine(args[0]) else type(args[0])).__qualname__
    try:
        facts = TraceFacts(args, kwargs, self._compile_options)
        item = _describe(kernel, name, facts)
    except UncheckableError as error:
        session.accounts.explain(TRACED.name, kernel, f"it is traced each time: {error}")
        return compile()

    with session.lookup(TRACED, lambda: item) as lookup:
        loaded = lookup.first(lambda files: _LoadedFunction(compile, **pickle.loads(files[""])))
        if lookup.hit:
            side_effects.repeat(lookup.stored_facts)
            return loaded
        facts.add("arguments")
        facts.add("patches")
        signature, outcome = _Signature(), lowering.Outcome()
        with (
            context.open(_Signature, signature),
            context.open(lowering.Outcome, outcome),
            patches.own_changes(),
            facts.watching(),
        ):
            compiled = original(self, *args, **kwargs)
        with warn_on_error("saving a CuTe DSL kernel"):
            try:
                if not outcome.is_self_contained:
                    raise UncheckableError("it has line information, or reads or writes a file")
                content = _export(compiled, name, signature)
                lookup.publish(Artifact({"": content}, facts.finish()))
            except UncheckableError as error:
                session.accounts.explain(TRACED.name, kernel, f"it is traced each time: {error}")
        return compiled


@hook.wraps("transform")
def _rewrite(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """This is half of a trace, and a watch would slow it. `TraceFacts` covers patches to it."""
    if context.get(_Signature) is None:
        return original(self, *args, **kwargs)
    with watch.watching(None):
        return original(self, *args, **kwargs)


@signatures.wraps("__init__")
def _make_function(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    if (signature := context.get(_Signature)) is not None:
        signature.update(kwargs["kwargs_wrapper_spec"]._asdict())
        signature["map_dataclass_to_tuple"] = kwargs.get("map_dataclass_to_tuple", [])
    original(self, *args, **kwargs)


def _may_skip_tracing(options: dict[str, Any]) -> bool:
    """Not if the job has switched caching off, or wants to see the trace."""
    dsl = _dsl.CuTeDSL._get_dsl()
    settings = dsl.envar
    shows = settings.keep_tokens or settings.keep_ptx or settings.print_ir or settings.dryrun
    has_hooks = dsl._trace_finalize_hooks or dsl._scoped_trace_finalize_hooks.get()
    has_more = options.get("trace_finalize_hooks") or options.get("extra_link_libs")
    return lowering.is_cached(dsl) and not (shows or has_hooks or has_more)


def _describe(kernel: str, name: str, facts: TraceFacts) -> Item:
    dsl = _dsl.CuTeDSL._get_dsl()
    details = {
        "arguments": str(facts.observe_before_tracing("arguments")),
        "patches": str(facts.observe_before_tracing("patches")),
        "symbol": name,
    }
    environment = {
        **lowering.environment(),
        **_environment.python(),
        **_environment.instruction_set(),  # The object's code for the host is made for this CPU.
        **_gpus(),
        "settings": settings_of(dsl),
        # One helper reads the variable again.
        "target": f"{dsl.envar.arch} {os.environ.get('CUTE_DSL_ARCH') or dsl.envar.arch}",
        "tvm_ffi": Module("tvm_ffi").__version__,
        "torch": getattr(sys.modules.get("torch"), "__version__", ""),
    }
    digest = config_hash(details)[:32]
    return Item(f"traced/{kernel}/{digest}", environment, details, facts.observe_before_tracing)


def _gpus() -> dict[str, str]:
    """Traced code may ask torch or the driver about its GPU, and so be the first to start CUDA."""
    if _environment.active_cuda():
        return _environment.gpu()
    if "," in (installed := _environment.installed_gpus())["gpu"]:
        raise UncheckableError("the job has yet to choose among GPUs of several models")
    return installed


def _export(compiled: Any, name: str, signature: _Signature) -> bytes:
    if not isinstance(compiled, _provider.TVMFFIJitCompiledFunctionBase):
        raise UncheckableError("it does not use TVM FFI")
    arguments = compiled.execution_args
    if arguments.has_pointer_address_arg_specs or getattr(arguments, _CONVERTS, False):
        raise UncheckableError("the DSL converts its arguments at each call")
    with tempfile.NamedTemporaryFile(suffix=".o") as file:
        compiled.export_to_c(file.name, function_name=name)
        content, original = file.read(), compiled.export_to_c
    compiled.export_to_c = _Exporter(name, content, lambda: original)
    return pickle.dumps({"name": name, "content": content, "signature": dict(signature)})
