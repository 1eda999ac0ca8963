"""What the record of a value's dependencies notices, and what it rightly does not."""

import importlib
import os
import random
import subprocess
import sys

import pytest
from kerncache._dependencies import native
from kerncache._dependencies.fingerprint import UncheckableError
from kerncache._dependencies.python_code import Recorder

# Each defines `f`, which returns the number that takes the place of VALUE. {n} keeps names apart.
WAYS = [
    "def f{n}(): return VALUE",
    "def f{n}(x=VALUE): return x",
    "def f{n}(*, x=VALUE): return x",
    "f{n} = (lambda x: lambda: x)(VALUE)",
    "f{n} = functools.partial(int, VALUE)",
    "X{n} = VALUE\ndef f{n}(): return X{n}",
    "X{n} = VALUE\ndef f{n}(): return sum(X{n} for _ in 'a')",
    "X{n} = {{'a': [(VALUE,)]}}\ndef f{n}(): return X{n}['a'][0][0]",
    "X{n} = {{VALUE}}\ndef f{n}(): return max(X{n})",
    "X{n} = types.SimpleNamespace(a=VALUE)\ndef f{n}(): return X{n}.a",
    "X{n} = fractions.Fraction(VALUE)\ndef f{n}(): return int(X{n})",
    "X{n} = numpy.array([VALUE])\ndef f{n}(): return int(X{n}[0])",
    "X{n} = VALUE\n@functools.cache\ndef f{n}(): return X{n}\nf{n}()",
    "X{n} = contextvars.ContextVar('x'); X{n}.set(VALUE)\ndef f{n}(): return X{n}.get()",
    "class C{n}: a = VALUE\ndef f{n}(): return C{n}.a",
    "class C{n}(enum.Enum): a = VALUE\ndef f{n}(): return C{n}.a.value",
    "class C{n}:\n @property\n def a(self): return VALUE\nx{n} = C{n}()\nf{n} = lambda: x{n}.a",
    "class C{n}:\n __slots__ = ['a']\nx{n} = C{n}(); x{n}.a = VALUE\nf{n} = lambda: x{n}.a",
    "class B{n}:\n def __call__(self): return VALUE\nclass C{n}(B{n}): pass\nf{n} = C{n}()",
    "@dataclasses.dataclass\nclass C{n}: a: int\nf{n} = lambda x=C{n}(VALUE): x.a",
    "@contextlib.contextmanager\ndef c{n}(): yield VALUE\ndef f{n}():\n with c{n}() as x: return x",
    "def f{n}(): return f{n}.a\nf{n}.a = VALUE",
    "os.environ['WAY_{n}'] = 'VALUE'\ndef f{n}(): return int(os.getenv('WAY_{n}'))",
    "other.x{n} = VALUE\ndef f{n}(): return other.x{n}",
    "other.x{n} = VALUE\ndef f{n}(): return getattr(other, 'x{n}')",
    "other.x{n} = VALUE\ndef f{n}():\n from other import x{n}\n return x{n}",
    "g{n} = {{'X': VALUE}}; exec('def f(): return X', g{n}); f{n} = g{n}['f']",
]
IMPORTS = "import contextlib, contextvars, dataclasses, enum, fractions, functools, os, types\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a program as a new process would, each time from another directory."""
    before = set(os.environ)

    def load(source, other=""):
        root = tmp_path / str(len(list(tmp_path.iterdir())))
        root.mkdir()
        (root / "program.py").write_text(f"{IMPORTS}import numpy, other\n{source}")
        (root / "other.py").write_text(other)
        monkeypatch.syspath_prepend(root)
        for name in ("program", "other"):
            sys.modules.pop(name, None)
        return importlib.import_module("program")

    yield load
    for name in set(os.environ) - before:
        del os.environ[name]
    for name in ("program", "other"):
        sys.modules.pop(name, None)


def recorder_of(function):
    return Recorder({"root": lambda _: function})


def record(function, watch=True):
    recorder = recorder_of(function)
    recorder.add("root")
    if watch:
        with recorder.watching():
            function()
    return recorder.finish()


def holds(facts, function):
    return all(recorder_of(function).observe(fact) == digest for fact, digest in facts.items())


def program(values, used):
    ways = [way.format(n=n).replace("VALUE", str(values[n])) for n, way in enumerate(WAYS)]
    return "\n".join([*ways, f"def main(): return [{', '.join(f'f{n}()' for n in used)}]"])


@pytest.mark.parametrize("watch", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_the_facts_hold_exactly_if_the_answer_is_the_same(load, seed, watch):
    rng = random.Random(seed)
    used = rng.sample(range(len(WAYS)), 2 * len(WAYS) // 3)
    values = [rng.randrange(100) for _ in WAYS]
    first = load(program(values, used))
    answer, facts = first.main(), record(first.main, watch)
    for edit in range(len(WAYS)):
        edited = [value + (n == edit) for n, value in enumerate(values)]
        main = load("\n" * edit + program(edited, used)).main
        assert holds(facts, main) == (main() == answer), WAYS[edit]


def test_a_function_that_did_not_run_may_read_anything(load):
    source = "X = {}\ndef unused(): return X\ndef main(): return unused() if not os else 0"
    facts = record(load(source.format(1)).main)
    assert holds(facts, load(source.format(2)).main)


def test_state_counts_as_it_was_before_the_code_ran(load):
    source = "calls = []\ndef main(): calls.append(1)"
    assert holds(record(load(source).main), load(source).main)


@pytest.mark.parametrize(
    "hidden", ["def hidden(): return {}", "TABLE = [lambda: {}]\nhidden = TABLE[0].__call__"]
)
def test_code_that_no_fact_leads_to_is_recorded_all_the_same(load, hidden):
    source = "def main(): return eval('other.' + 'hidden()')"
    facts = record(load(source, hidden.format(1)).main)
    assert holds(facts, load(source, hidden.format(1)).main)
    assert not holds(facts, load(source, hidden.format(2)).main)


def test_what_cannot_be_compared_is_refused(load):
    with pytest.raises(UncheckableError, match="more than"):
        record(load("X = [[n] for n in range(300_000)]\ndef main(): return X").main)


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Returns the build of one source as a new process would see it, given its search paths."""
    source = tmp_path / "main.c"
    source.write_text("#include <stdint.h>\n#include <site/outer.h>\nint f() { return VALUE; }")

    def build(headers, libraries=()):
        for name in ("_run", "_header_digest", "_library_digest", "_listing"):
            getattr(native, name).cache_clear()
        monkeypatch.setenv("CPATH", ":".join(map(str, headers)))
        monkeypatch.setenv("LIBRARY_PATH", ":".join(map(str, libraries)))
        return native.Build("gcc", ["-shared", "-lm"], [source])

    return build


def tree(root, **files):
    for name, text in files.items():
        path = root / name.replace("__", "/").replace("_", ".")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return root


def changes(facts, build):
    return [fact for fact, digest in facts.items() if build.observe(fact) != digest]


def test_headers_count_by_name_and_content(build, tmp_path):
    files = {"site__outer_h": '#include "inner.h"', "site__inner_h": "#define VALUE 1"}
    first = tree(tmp_path / "first place", **files)
    facts = build([first]).facts()
    assert not any(str(tmp_path) in fact for fact in facts)

    assert changes(facts, build([tree(tmp_path / "moved", **files, unread_h="")])) == []
    edited = tree(tmp_path / "edited", **files | {"site__inner_h": "#define VALUE 2"})
    assert changes(facts, build([edited])) == ["header site/inner.h"]
    hiding = tree(tmp_path / "hiding", stdint_h="#include_next <stdint.h>")
    assert changes(facts, build([first, hiding])) == ["header stdint.h"]


def test_a_library_that_hides_the_systems_counts(build, tmp_path):
    headers = [tree(tmp_path / "include", site__outer_h="#define VALUE 1")]
    facts = build(headers).facts()
    site = tmp_path / "site/lib"
    site.mkdir(parents=True)
    assert changes(facts, build(headers, [site])) == []
    subprocess.run(["gcc", "-shared", "-xc", "/dev/null", "-o", site / "libm.so"], check=True)
    assert changes(facts, build(headers, [site])) == ["library m"]
