"""Shares what nvcc makes of the CUDA that TileLang generates."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kerncache._dependencies.instances import UncheckableError
from kerncache._hashing import config_hash
from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Function, Hook
from kerncache._session import Artifact, Files, Item, Kind, context, record, refresh, session
from kerncache._session.kind import Facts
from kerncache._tools import machine_code, nvcc
from kerncache._tools.shared_objects import discard_if_due

_nvcc = Module("tilelang.contrib.nvcc")
_tilelang = Module("tilelang")

hook = Hook(
    "TileLang's cubins",
    wraps={_nvcc: ["compile_cuda"]},
    uses={
        _nvcc: ["get_nvcc_compiler", "get_cplus_compiler"],
        "tilelang.env": ["TILELANG_TEMPLATE_PATH", "CUTLASS_INCLUDE_DIR", "env.is_cache_enabled"],
    },
)
directory = Hook(
    "TileLang's own cubins",
    wraps={"tilelang.cache.cuda_binary_cache": ["CUDABinaryCache.make_key"]},
    once=Module("tilelang.cache.cuda_binary_cache"),
)


def is_on() -> bool:
    return bool(_tilelang.env.is_cache_enabled())


CUBIN = Kind("tilelang", [hook], is_on, max_variants=4, comparable=machine_code.comparable)


class Compiles(list[Facts]):
    """A step that collects the facts of the cubins that go into a kernel."""


def toolchain() -> nvcc.Toolchain:
    paths = Module("tilelang.env")
    roots = {"templates": paths.TILELANG_TEMPLATE_PATH, "cutlass": paths.CUTLASS_INCLUDE_DIR}
    return nvcc.Toolchain(_nvcc.get_nvcc_compiler(), roots)


def local_root() -> Path:
    """Later releases can also read other directories, but write only this one."""
    settings = _tilelang.env
    return Path(getattr(settings, "get_cache_write_dir", lambda: settings.TILELANG_CACHE_DIR)())


def host_compiler() -> list[str]:
    return [f"-ccbin={compiler}"] if (compiler := _nvcc.get_cplus_compiler()) else []


@directory.wraps("make_key")
def _name_local_file(original: Function, cls: Any, *args: Any, **kwargs: Any) -> Any:
    key = original(cls, *args, **kwargs)
    # Releases differ in the folder that holds it, and in whether it is a file.
    if refresh.since() or CUBIN.is_checked():
        for path in list(local_root().glob(f"*/**/{cls.cache_root_dir}/{key}*")):
            discard_if_due(CUBIN, path)
    return key


@hook.wraps("compile_cuda")
def _compile(
    original: Function,
    code: str,
    target_format: str = "ptx",
    arch: Any = None,
    options: Any = None,
    path_target: str | None = None,
    verbose: bool = False,
) -> Any:
    def compile() -> bytearray:
        return bytearray(original(code, target_format, arch, options, path_target, verbose))

    # TileLang's own calls look like this.
    is_usual = isinstance(arch, list) and isinstance(options, list) and not path_target
    if not (is_usual and CUBIN.enabled()) or verbose or _keeps_files():
        return compile()
    tools, flags = toolchain(), [*host_compiler(), f"--{target_format}", "-O3", *arch, *options]
    try:
        details = {"source": config_hash(code)[:16], "flags": tools.describe_flags(flags)}
        item = Item(
            f"cubin/{config_hash(details)[:32]}", nvcc.environment(), details, tools.observe
        )
    except UncheckableError as error:
        session.accounts.count_bypass(CUBIN.name, "cubin", str(error))
        return compile()

    collected = context.get(Compiles)
    compiles = Compiles() if collected is None else collected
    source = nvcc.Compile([_nvcc.get_nvcc_compiler(), *flags], "kernel.cu", code)
    facts: Callable[[], Facts]

    def make() -> bytearray:
        nonlocal facts
        facts = tools.begin_facts([source])
        return compile()

    def dump(binary: bytearray) -> Artifact | None:
        try:
            compiles.append(facts())
        except UncheckableError as error:
            session.accounts.count_bypass(CUBIN.name, item.name, str(error))
            return None
        return Artifact({"": bytes(binary)}, compiles[-1])

    def load(files: Files) -> bytearray:
        length, made = record.split(files[""])  # A cubin's loader would not ignore its record.
        assert made
        compiles.append(made.facts)
        return bytearray(files[""][:length])

    return session.make_once(CUBIN, lambda: item, make, dump, load)


def _keeps_files() -> bool:
    settings = Module("tvm").transform.PassContext.current().config
    return (
        bool(settings.get("cuda.kernels_output_dir"))
        or not _tilelang.env.should_cleanup_temp_files()
    )
