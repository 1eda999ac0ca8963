"""Shares the file in which vLLM keeps a traced and compiled model, one for each rank.

vLLM tries to load the file, and failing that compiles and saves it, all before the model first
runs. The lease covers just that, so its holder never waits for a rank in one of the model's
collectives. Without such a file, the plug-ins for graphs still serve the model's pieces.
"""

import contextlib
import functools
import hashlib
import os
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from kerncache import _environment
from kerncache._dependencies.bytecode import Reads, reads_of, resolve, with_inner_code
from kerncache._dependencies.fingerprint import Fingerprinter
from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.origin import is_users, users_code_in
from kerncache._dependencies.python_code import Recorder
from kerncache._hashing import config_hash
from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Files, Item, Kind, Lookup, refresh, session
from kerncache._tools.torch import collectives, internals
from kerncache._tools.torch.graphs.facts import GraphFacts
from kerncache._tools.torch.keys import graph_environment, tuning_environment
from kerncache._tools.triton import switches

models = Hook(
    "vLLM's models",
    {
        "vllm.compilation.decorators": ["_try_load_aot_compiled_fn"],
        "vllm.compilation.wrapper": ["TorchCompileWithNoGuardsWrapper.aot_compile"],
    },
)
pieces = Hook(
    "vLLM's pieces",
    {
        "vllm.compilation.backends": ["CompilerManager.initialize_cache"],
        "vllm.compilation.passes.pass_manager": ["PostGradPassManager.uuid"],
    },
    once=Module("vllm.compilation.backends"),
)
# The key of a graph must hold the source of vLLM's passes.
internals.FX_GRAPHS.needs.append(pieces)

# vLLM does not look for a file under VLLM_DISABLE_COMPILE_CACHE, and then neither does this.
MODEL = Kind(
    "vllm",
    [models, internals.FX_GRAPHS],
    switches.kernels,  # The file holds its kernels.
    _environment.rank,
    may_lease=collectives.may_lease,
    slow=True,
    max_variants=4,
    rules="4",
)

_DIGEST_LENGTH = 12
# How far from a layer its helpers are followed, as in `layer.quant_method.kernel`.
_HELPER_DEPTH = 2

# Lookups that missed and hold their lease, by the id of the model that vLLM will now compile.
_unsaved: dict[int, Lookup] = {}


@models.wraps("_try_load_aot_compiled_fn")
def _load(original: Function, model: Any, aot_compilation_path: str) -> Any:
    path = Path(aot_compilation_path)
    refresh.discard_if_outdated(path)
    if not _is_shared(model):
        return original(model, aot_compilation_path)
    is_local = path.exists()
    if is_local and (loaded := original(model, aot_compilation_path)):
        return loaded

    def restore(files: Files) -> Any:
        with _staged(path) as staged:
            staged.write_bytes(files[""])
            if loaded := original(model, str(staged)):
                return loaded
            raise ValueError("vLLM refused it, and its log says why")

    with contextlib.ExitStack() as stack:
        lookup = stack.enter_context(session.lookup(MODEL, lambda: _describe(model, path)))
        loaded = lookup.first(restore)
        if not (loaded or is_local):  # Under VLLM_FORCE_AOT_LOAD, this raises.
            loaded = original(model, aot_compilation_path)
        if lookup.item and not loaded:
            _unsaved[id(model)] = lookup
            stack.pop_all()
        return loaded


@models.wraps("aot_compile")
def _compile(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not (lookup := _unsaved.pop(id(self), None)):
        return original(self, *args, **kwargs)
    with lookup:
        compiled = original(self, *args, **kwargs)
        with warn_on_error("saving vLLM's model"):
            content = _save(self, compiled)
            try:
                lookup.publish(Artifact({"": content}, _Facts(self).of_trace(compiled)))
            except UncheckableError as error:
                session.accounts.count_bypass(MODEL.name, type(self).__name__, str(error))
    return compiled


@pieces.wraps("initialize_cache")
def _open_pieces(original: Function, self: Any, cache_dir: str, *args: Any, **kwargs: Any) -> Any:
    refresh.discard_if_outdated(Path(cache_dir, "vllm_compile_cache.py"))
    return original(self, cache_dir, *args, **kwargs)


@pieces.wraps("uuid")
def _name_passes(original: Function, self: Any) -> Any:
    """Inductor's keys hold this. vLLM's own covers each pass's class, but not what that calls."""
    return config_hash([original(self), _vllm_build()])


def _save(model: Any, compiled: Any) -> bytes:
    """Has vLLM save the model a moment early, so that the lease can end with the compile."""
    path = model._aot_compilation_path
    with _staged(Path(path)) as staged:
        model.aot_compiled_fn, model._aot_compilation_path = compiled, str(staged)
        try:
            model.save_aot_compiled_function()
        finally:
            model._aot_compilation_path = path
        content = staged.read_bytes()
    model.was_aot_compile_fn_loaded_from_disk = True  # Its only effect is to spare a second save.
    return content


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """Yields a name that no replica on this machine uses. On success, the file becomes `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
    try:
        yield staged
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def _is_shared(model: Any) -> bool:
    from vllm.config import CompilationMode

    settings = model.compilation_config
    # In its other modes, which it uses on a CPU, vLLM saves a file that it cannot load.
    if settings.mode != CompilationMode.VLLM_COMPILE or settings.backend == "eager":
        return False
    with internals.inductor_config.patch(settings.inductor_compile_config):
        if not MODEL.enabled():
            return False
        obstacle = _find_obstacle(model.vllm_config)
    if obstacle:
        session.accounts.count_bypass(MODEL.name, type(model).__name__, obstacle)
    return not obstacle


def _find_obstacle(vllm_config: Any) -> str | None:
    if (device := vllm_config.device_config.device_type) not in ("cpu", "cuda"):
        return f"the model of a device of type {device} is not known"
    if internals.inductor_config.cpp_wrapper and device == "cuda":
        return "cpp_wrapper names files in this worker's cache directory"
    # A rank that loaded its file would leave those that compile waiting.
    option = _environment.world_size() > 1 and collectives.option_with_collectives()
    fuses = vllm_config.compilation_config.pass_config.fuse_allreduce_rms
    if fuses and vllm_config.parallel_config.tensor_parallel_size > 1:
        option = "fuse_allreduce_rms"  # The ranks set up its workspace together.
    return f"{option} runs collectives while compiling" if option else None


def _describe(model: Any, path: Path) -> Item:
    from vllm.compilation.compiler_interface import get_inductor_factors

    cuda = _environment.active_cuda()
    environment = {
        **graph_environment(),
        **tuning_environment(),
        **_environment.vector_extensions(),
        "device": str(cuda.current_device()) if cuda else "",
        "vllm": _vllm_build(),
    }
    describe = Fingerprinter(words=()).describe
    layers = [(name, describe(type(layer))) for name, layer in model.named_modules()]
    weights = [
        (name, each.dtype, each.device, tuple(each.shape))
        for name, each in (*model.named_parameters(), *model.named_buffers())
    ]
    details = {
        # vLLM's own hash of its variables, its settings and the model's configuration.
        "vllm_config": path.parent.parent.name[:_DIGEST_LENGTH],
        "vllm_rank": path.parent.name,
        "inductor": _digest(str(get_inductor_factors())),
        "layers": _digest([layers, weights]),
        "torch_state": _digest(_state_of_torch()),
    }
    name = f"{type(model).__name__}/{config_hash(details)[:32]}"
    return Item(name, environment, details, _Facts(model).observe)


def _state_of_torch() -> dict[str, str]:
    """Its settings and patches. vLLM's own patches read only what the rest of the key has."""
    facts = GraphFacts()
    facts.begin_tracing()
    for place, patch in facts.patches.items():
        homes = (
            getattr(each, "__globals__", {}).get("__name__") for each in users_code_in(patch.value)
        )
        if not all(_is_vllms(str(home)) for home in homes):
            facts.add(f"patch {place}")
    return facts.finish()


@functools.cache
def _vllm_build() -> str:
    """An edit to one of vLLM's passes, or a patched image, leaves its version as it was."""
    import vllm

    root, digest = Path(vllm.__path__[0]), hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        digest.update(os.fsencode(path.relative_to(root)) + b"\0" + path.read_bytes())
    return f"{vllm.__version__} {digest.hexdigest()[:_DIGEST_LENGTH]}"


def _digest(value: object) -> str:
    return config_hash(value)[:_DIGEST_LENGTH]


class _Facts(Recorder):
    """What tracing turned into constants. vLLM drops the guards that would have checked them.

    It adds one kind of fact, "attribute NAME": what the layers and their helpers hold by that name.
    """

    def __init__(self, model: Any) -> None:
        self._attributes: dict[str, list[object]] = {}
        holders = list(model.modules())
        seen = set(map(id, holders))
        for _ in range(_HELPER_DEPTH + 1):
            members = [member for holder in holders for member in vars(holder).items()]
            for name, value in members:
                self._attributes.setdefault(name, []).append(value)
            helpers = {id(v): v for _, v in members if id(v) not in seen and _is_helper(v)}
            seen |= helpers.keys()
            holders = list(helpers.values())
        describe = Fingerprinter(words=()).describe
        super().__init__({"attribute": lambda name: describe(self._attributes.get(name))})

    def of_trace(self, compiled: Any) -> dict[str, str]:
        traced = [each for each in compiled.source_info().inlined_sources if is_users(each.module)]
        for module, text in sorted({(each.module, each.content) for each in traced}):
            self.add(f"import {module}")
            self.add(f"source {module}")
            lines = {each.firstlineno for each in traced if each.module == module}
            for code in with_inner_code(compile(text, module, "exec", dont_inherit=True)):
                if code.co_firstlineno in lines and code.co_name != "<module>":
                    self._add_constants(module, reads_of(code))
        return self.finish()

    def _add_constants(self, module: str, reads: Reads) -> None:
        for name in sorted(reads.words & self._attributes.keys()):
            self.add(f"attribute {name}")
        # vLLM's globals are its state at run time. Its variables and its source are in the key.
        if _is_vllms(module):
            return
        found = [resolve(vars(sys.modules[module]), path) for path in reads.globals]
        # Dynamo only simulates such a read, so nothing shows which variable it was.
        if reads.words & {"environ", "getenv"} or any(
            value is os.environ or value is os.getenv for _, value in found
        ):
            raise UncheckableError(f"traced code in {module} reads the environment")
        for followed, value in found:
            if isinstance(value, type | FunctionType):
                if is_users(value.__module__):
                    self.add(f"source {value.__module__}")
            elif not (isinstance(value, ModuleType) or is_users(type(value).__module__)):
                self.add(f"global {module}:{'.'.join(followed)}")


def _is_vllms(module: str) -> bool:
    return module.partition(".")[0] == "vllm"


def _is_helper(value: object) -> bool:
    """vLLM's settings are left to its own hash, which knows those that differ between replicas."""
    module = type(value).__module__
    return is_users(module) and not module.startswith("vllm.config") and hasattr(value, "__dict__")
