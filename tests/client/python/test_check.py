"""The rules of --check, with a made-up kind and a real daemon, and the forms of real values."""

import copy
import dataclasses
import pickle
import random
import re
import runpy
import subprocess
import tempfile
import types
from pathlib import Path

import pytest
import torch
import triton
from kerncache import _report
from kerncache._session import Artifact, Form, Item, Kind, Session, accounts, check, record
from kerncache._tools import machine_code
from kerncache._tools.torch.flatten import Flattener
from kerncache._tools.torch.graphs.comparable import of_graph
from kerncache._tools.triton.comparable import of_kernel
from triton.backends.compiler import GPUTarget


def text_of(files):
    return files[""][: record.split(files[""])[0]].decode()


def without_comments(files):
    return Form({"code": re.sub("#.*", "", text_of(files))})


CODE = Kind("blob", (), max_variants=4, comparable=without_comments)


@pytest.fixture
def process(daemon, monkeypatch, tmp_path):
    state = types.SimpleNamespace(session=Session(), tally=_report.Tally(), said=[])
    monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for module in (accounts, check):
        monkeypatch.setattr(module, "tally", state.tally)
    monkeypatch.setattr(_report.log, "log", lambda _, text, *args: state.said.append(text % args))
    return state


@pytest.fixture
def get_or_make(process, monkeypatch):
    """A new value depends on all of `world`, except the facts that are `unrecorded`."""

    def call(new, kind=CODE, checked=False, world=(), unrecorded=(), size="", local=None):
        monkeypatch.setenv("KERNCACHE_CHECK", str(int(checked)))
        world = dict(world)
        facts = {name: world[name] for name in world if name not in unrecorded}
        return process.session.make_once(
            kind,
            lambda: Item("value", {}, observe=world.get),
            new if callable(new) else lambda: new,
            lambda value: Artifact({"": value.encode()}, facts, "", {"for another size": size}),
            text_of,
            local and {"": local.encode()},
        )

    return call


def test_an_equal_value_is_used_and_not_stored(get_or_make, process):
    get_or_make("a # first")
    assert get_or_make("a # second", checked=True) == "a # second"
    assert get_or_make("unmade") == "a # first"
    assert str(process.tally).endswith("; 1 hit checked, 0 differences")
    assert (process.tally.hits, process.tally.misses, process.said) == (2, 1, [])


@pytest.mark.parametrize("variants", [0, 4])
def test_a_difference_is_located_without_being_quoted(daemon, get_or_make, process, variants):
    kind = dataclasses.replace(CODE, max_variants=variants)
    get_or_make("a\nold secret\nc", kind)
    assert get_or_make("a\nnew secret\nc", kind, checked=True) == "a\nnew secret\nc"
    assert get_or_make("unmade", kind) == "a\nnew secret\nc"
    for text in (daemon.cli("why").stdout, str(process.tally), *process.said):
        assert "it differs in code, line 2" in text
        assert "secret" not in text
    stored, new = map(Path, re.search(r"`diff (\S+) (\S+)`", process.said[0]).groups())
    assert ("old secret" in stored.read_text(), "new secret" in new.read_text()) == (True, True)
    assert stored.parent.stat().st_mode & 0o077 == 0


def test_only_the_variant_that_differs_is_removed(get_or_make):
    get_or_make("for a", world={"x": "a"})
    get_or_make("stale", world={"x": "b", "y": "1"}, unrecorded="y")
    get_or_make("for b and 2", world={"x": "b", "y": "2"}, checked=True)
    assert get_or_make("unmade", world={"x": "a"}) == "for a"
    assert get_or_make("unmade", world={"x": "b", "y": "2"}) == "for b and 2"
    assert get_or_make("for b and 3", world={"x": "b", "y": "3"}) == "for b and 3"


def test_a_variant_that_would_not_hit_is_not_compared(get_or_make, process):
    get_or_make("for a", world={"x": "a"})
    assert get_or_make("for b", world={"x": "b"}, checked=True) == "for b"
    assert "checked" not in str(process.tally)


def test_a_kind_with_no_comparable_form_hits(get_or_make):
    timings = Kind("autotune", ())
    get_or_make("1.5 ms", timings)
    assert get_or_make("1.6 ms", timings, checked=True) == "1.5 ms"


def test_a_hit_where_making_fails_is_removed(get_or_make, process):
    get_or_make("stale")
    with pytest.raises(ZeroDivisionError):
        get_or_make(lambda: 1 / 0, checked=True)
    assert process.tally.differences == ["blob value: making it again raises ZeroDivisionError"]
    assert get_or_make("made") == "made"


def test_other_circumstances_excuse_a_difference_only_once(daemon, get_or_make, process):
    get_or_make("tuned for 5", size="5")
    get_or_make("tuned for 7", size="7", checked=True)
    assert str(process.tally).endswith("0 hits checked, 0 differences, 1 not comparable")
    assert "differs in code, but it was made for another size" in daemon.cli("why").stdout
    get_or_make("wrong", size="7", checked=True)
    assert process.tally.differences == ["blob value: it differs in code"]


def test_a_local_copy_is_checked_and_the_new_value_shared(get_or_make, process):
    assert get_or_make("new", checked=True, local="old") == "new"
    assert len(process.tally.differences) == 1
    assert get_or_make("unmade") == "new"


def test_a_subprocess_hands_its_checks_over():
    parent, child = _report.Tally(), _report.Tally(differences=["triton k: it differs in k.ptx"])
    child.checked["triton"] = 2
    for _ in range(2):
        parent.take_over(pickle.loads(pickle.dumps(child.hand_over())))
    assert str(parent).endswith("2 hits checked, 1 difference (triton k: it differs in k.ptx)")


def random_value(rng, changed_leaf, leaves, depth=0):
    """Counts its leaves in `leaves`. The one with the number `changed_leaf` comes out different."""
    if depth == 3 or rng.random() < 0.2:
        leaves.append(number := rng.randrange(100) + (len(leaves) == changed_leaf))
        makers = [str, float, torch.tensor, lambda n: {n, "a", "b"}, lambda n: range(n)]
        return rng.choice(makers)(number)
    items = [random_value(rng, changed_leaf, leaves, depth + 1) for _ in range(rng.randint(1, 3))]
    named = {f"field{n}": each for n, each in enumerate(items)}
    return rng.choice([items, tuple(items), named, types.SimpleNamespace(**named)])


@pytest.mark.parametrize("seed", range(20))
def test_flattening_sees_every_change_and_no_copy(seed):
    def flat(value):
        return dict(Flattener({}).flatten(value))

    value = random_value(random.Random(seed), None, leaves := [])
    assert flat(value) == flat(copy.deepcopy(value)) == flat(pickle.loads(pickle.dumps(value)))
    for leaf in range(len(leaves)):
        assert flat(random_value(random.Random(seed), leaf, [])) != flat(value)


@pytest.mark.parametrize(
    ("code", "is_equal"),
    [
        ("# AOT ID: ['{}_inference']", True),
        ("constant = None  # device(type='cpu') torch.float32 (3,) (1,) 7fb5dd0ae76{}", True),
        ("cpp_fused_op{}_0(arg0_1, buf0)", True),
        ("    assert_size_stride(buf0, (3, ), (1, ), 'torch.ops.aten.op{}.default')", True),
        ("async_compile.wait(globals())\ndef get_args():\n    size = {}", True),
        ("cpp_fused_add_{}(arg0_1, buf0)", False),
        ("    assert_size_stride(buf0, ({}, ), (1, ), 'torch.ops.aten.mm.default')", False),
        ("#pragma omp parallel num_threads({})", False),
        ("def get_args():\n    pass\nasync_compile.wait(globals())\nbuf0 = {}", False),
    ],
)
def test_generated_code_is_compared_without_its_labels(code, is_equal):
    graphs = [types.SimpleNamespace(source_code=f"{code.format(n)}\n") for n in (1, 2)]
    first, second = (of_graph({"": pickle.dumps(each)}) for each in graphs)
    assert (first == second) == is_equal


def test_an_object_is_compared_without_its_source_path(tmp_path):
    def form(folder, text):
        (source := tmp_path / folder / "f.c").parent.mkdir()
        source.write_text(f'const char* f(int x) {{ return x ? __FILE__ : "{text}"; }}')
        subprocess.check_call(["gcc", "-g", "-shared", "-fPIC", source, "-o", tmp_path / "f.so"])
        return machine_code.comparable({"": (tmp_path / "f.so").read_bytes()})

    first, edited = form("a", "one"), form("c", "two")
    assert first == form("b", "one")
    assert (first.parts != edited.parts, first.circumstances) == (True, edited.circumstances)
    assert first.circumstances != form("longer", "one").circumstances


KERNEL = """
import triton, triton.language as tl
@triton.jit
def kernel(x):
    value = tl.load(x)
    tl.device_assert(value > 0, "positive")
    tl.store(x, tl.sin(value) + {})
"""


@pytest.mark.parametrize("asserts", [False, True])
def test_a_kernel_is_compared_without_its_source_path(tmp_path, monkeypatch, asserts):
    def form(name, addend):
        (path := tmp_path / f"{name}.py").write_text(KERNEL.format(addend))
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / name))
        source = triton.compiler.ASTSource(runpy.run_path(path)["kernel"], {"x": "*fp32"})
        kernel = triton.compile(source, GPUTarget("cuda", 90, 32), {"debug": asserts})
        return of_kernel({n: Path(file).read_bytes() for n, file in kernel.metadata_group.items()})

    first = form("a", 1)
    assert first == form("longer", 1)
    assert first.parts["kernel.ptx"] != form("b", 2).parts["kernel.ptx"]
    assert ("kernel.cubin, section .text.kernel" in first.parts) != asserts


def test_the_number_of_a_compile_in_its_process_is_no_difference():
    def form(number, outputs):
        metadata = types.SimpleNamespace(compile_id_str=number, num_outputs=outputs)
        return of_graph({"": pickle.dumps(types.SimpleNamespace(runtime_metadata=metadata))}).parts

    assert form(None, 1) == form("0/0", 1) != form("0/0", 2)
