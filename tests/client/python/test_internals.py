"""The list of torch's private names is complete, and a name that goes fails closed."""

import ast
import re
from pathlib import Path

import kerncache
import pytest
from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Hook
from kerncache._tools.torch import internals
from kerncache._tools.triton import internals as triton_internals  # noqa: F401
from support.workers import through_kerncache

PACKAGE = Path(kerncache.__file__).parent
SOURCES = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "v1"]
LISTED = [name for hook in Hook.all for name in (*hook.wrapped, *hook.used)]
PYTHONS_OWN = {"_replace", "co_qualname", "keywords"}
USERS_OF_TORCH = [
    path for path in SOURCES if {"torch", "gemm"} & {*path.relative_to(PACKAGE).parts}
]


def nodes_of(paths):
    return [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def test_only_the_list_names_private_modules_of_torch():
    for path, node in nodes_of(path for path in SOURCES if path.name != "internals.py"):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not re.search(r"\btorch(\.\w+)*(\.| import )_", ast.unparse(node)) or (
                ast.unparse(node).startswith("from kerncache")
            ), path


def test_every_name_that_is_taken_from_a_private_module_is_listed():
    modules = {n: m.module_name for n, m in vars(internals).items() if type(m) is Module}
    listed = {(name.module, name.path.partition(".")[0]) for name in LISTED}
    taken = re.compile(r'\binternals\.(\w+)(?:\(\))?\.(?:optional\(\s*")?(\w+)')
    unlisted = {
        f"{modules[alias]}.{name}"
        for path in SOURCES
        for alias, name in taken.findall(path.read_text())
        if alias in modules and (modules[alias], name) not in listed
    }
    public = {"torch.__path__", "torch.__version__", "torch.get_num_threads", "torch.ops"}
    # Every module of settings has `patch`, and the rest are Module's own.
    assert {
        n for n in unlisted - public if not n.endswith((".patch", ".module_name", ".optional"))
    } == {"torch.compiler.config.cache_key_tag"}


def test_every_private_attribute_and_every_one_read_with_a_default_is_listed():
    known = {
        word
        for name in LISTED
        for word in (*name.module.split("."), *name.path.split("."), *name.words)
    }
    for _, node in nodes_of(SOURCES):  # What the package defines itself.
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            known.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            known.add(
                node.id if isinstance(node, ast.Name) else ast.unparse(node).removeprefix("self.")
            )
    read = set()
    for _, node in nodes_of(USERS_OF_TORCH):
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            read.add(node.attr)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            read |= {each.value for each in node.args[1:2] if isinstance(each, ast.Constant)}
    assert {name for name in read - known if not name.startswith("__")} == PYTHONS_OWN


def test_each_renamed_name_fails_the_check_and_turns_off_the_kinds_that_need_it(daemon, workers):
    report = workers.run(
        "renames.py", env={"KERNCACHE_ENDPOINT": daemon.endpoint, "PYTHONPATH": ""}
    ).report
    assert report["faults"] == {}
    assert report["tried"] > 500
    kinds = {"aot_autograd", "autotune", "cpp", "frame", "fx_graph", "pgo", "snapshot", "triton"}
    assert set(report["kinds"]) == kinds
    assert [key for key in daemon.client().list_keys() if "unwanted" in key.name] == []


@pytest.mark.parametrize(
    ("word", "file"),
    [("op_name", "torch/library.py"), ("_abstract_fn", "torch/_library/custom_ops.py")],
)
def test_with_a_renamed_word_torch_caches_as_it_would_alone(daemon, workers, tmp_path, word, file):
    def start(power, directory=None):
        env = through_kerncache(daemon) | {
            "TORCHINDUCTOR_VEC_ISA_OK": 1,
            "KERNCACHE_SKIP_TRACING": 1,
        }
        return workers.run("override.py", power, word, file, env=env, directory=directory)

    first = start(2, tmp_path / "kept")
    assert (first.report, first.work["graph_compile"]) == (4.0, 1)
    assert "local caches work as usual" in first.messages[0]
    assert start(3).report == 8.0
    assert start(2, tmp_path / "kept").work == {}
    assert [key.kind for key in daemon.client().list_keys() if key.kind != "cpp"] == []
