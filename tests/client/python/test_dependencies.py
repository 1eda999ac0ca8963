"""What the record of a value's dependencies notices, and what it rightly does not."""

import gc
import importlib
import multiprocessing.synchronize
import os
import random
import subprocess
import sys
import timeit
import types
import warnings

import pytest
from kerncache._dependencies import bytecode, callers, native, side_effects
from kerncache._dependencies.instances import UncheckableError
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
    "os.environ['way_{n}'] = 'VALUE'\ndef f{n}(): return int(os.environ['way_{n}'])",
    "os.environ['W{n}'] = 'VALUE'; N{n} = 'W{n}'\ndef f{n}(): return int(os.environ[N{n}])",
    "X{n} = configparser.ConfigParser({{'a': 'VALUE'}})\nf{n} = lambda: X{n}.get('DEFAULT', 'a')",
    "X{n} = array.array('i', [0] * 99 + [VALUE])\ndef f{n}(): return X{n}[-1]",
    "X{n} = io.StringIO('VALUE')\ndef f{n}(): return int(X{n}.getvalue())",
    "X{n} = re.compile('.' * 300 + 'VALUE')\ndef f{n}(): return int(X{n}.pattern[300:])",
    "X{n} = threading.local(); X{n}.a = VALUE\ndef f{n}(): return X{n}.a",
    "X{n} = collections.ChainMap({{'a': VALUE}})\ndef f{n}(): return X{n}['a']",
    "X{n} = pathlib.Path('VALUE')\ndef f{n}(): return int(X{n}.name)",
    "X{n} = random.Random(VALUE)\ndef f{n}(): return X{n}.getstate()[1][1]",
    "X{n} = numpy.array([VALUE], object)\ndef f{n}(): return X{n}[0]",
    "class C{n}(int): pass\nX{n} = C{n}(VALUE)\ndef f{n}(): return int(X{n})",
    "class C{n}(dict): pass\nX{n} = C{n}(); X{n}.a = VALUE\ndef f{n}(): return X{n}.a",
    "X{n} = typing.TypeVar('T'), VALUE\ndef f{n}(): return X{n}[1]",
    "builtins.WAY_{n} = VALUE\ndef f{n}(): return WAY_{n}",
    "@functools.wraps(os.getenv)\ndef f{n}(): return VALUE",
    "X{n} = [VALUE]\n@functools.lru_cache(4)\ndef f{n}(): return X{n}.pop()\nf{n}()",
]
# Only a watch can see what these read.
WATCHED_WAYS = [
    "os.environ['C{n}'] = 'VALUE'\ndef f{n}(): return int(os.environb[b'C%d' % {n}])",
    "write('{n}', 'VALUE')\ndef f{n}():\n with open('{n}') as x: return int(x.read())",
    "write('{n}', 'VALUE')\ndef f{n}(): return int(numpy.fromfile('{n}', sep=' ')[0])",
    "write('{n}', '.' * VALUE)\ndef f{n}(): return os.path.getsize('{n}')",
    "write('{n}/VALUE', '')\ndef f{n}(): return int(os.listdir('{n}')[0])",
    "write('{n}/VALUE', '')\nf{n} = lambda: [os.path.exists(f'{n}/{{x}}') for x in range(101)]",
    "write('{n}', 'VALUE')\n@functools.cache\ndef f{n}(): return open('{n}').read()\nf{n}()",
]
IMPORTS = """
import array, builtins, collections, configparser, contextlib, contextvars, dataclasses, datetime
import enum, typing
import fractions, functools, io, os, pathlib, random, re, subprocess, threading, time, types, uuid

def write(path, text):
    pathlib.Path(path).parent.mkdir(exist_ok=True)
    pathlib.Path(path).write_text(text)

"""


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
        monkeypatch.chdir(root)
        monkeypatch.setattr(side_effects, "_changed", set())
        monkeypatch.setattr(side_effects, "_origins", {})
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


def program(ways, values, used):
    lines = [way.format(n=n).replace("VALUE", str(values[n])) for n, way in enumerate(ways)]
    return "\n".join([*lines, f"def main(): return [{', '.join(f'f{n}()' for n in used)}]"])


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("watch", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_the_facts_hold_exactly_if_the_answer_is_the_same(load, seed, watch):
    rng, ways = random.Random(seed), WAYS + WATCHED_WAYS * watch
    used = rng.sample(range(len(ways)), 2 * len(ways) // 3)
    values = [rng.randrange(100) for _ in ways]
    first = load(program(ways, values, used))
    facts, answer = record(first.main, watch), first.main()
    for edit in range(len(ways)):
        edited = [value + (n == edit) for n, value in enumerate(values)]
        main = load("\n" * edit + program(ways, edited, used)).main
        changed = [fact for fact in facts if not holds({fact: facts[fact]}, main)]
        assert (not changed) == (main() == answer), (ways[edit], changed)


@pytest.mark.parametrize("earlier_names", [0, 100, 300])
def test_the_names_that_code_reads_are_found_whatever_their_index(earlier_names):
    earlier = [f"n{number}" for number in range(earlier_names)]
    body = f"[{', '.join(earlier)}]; from ..a import b; import c.d; e.f.g(x.h).i; b.j; e"
    for source, has_locals in (body, False), (f"def function(x): {body}", True):
        reads = bytecode.reads_of(bytecode.with_inner_code(compile(source, "", "exec"))[-1])
        paths = [".".join(path) for path in reads.globals]
        assert paths == [*earlier, "e.f.g", *(() if has_locals else ("x.h", "b.j")), "e"]
        assert reads.imports == (("a", 2), ("c.d", 0))


def test_comparing_a_deprecated_name_warns_nobody():
    module = types.ModuleType("library")
    module.__getattr__ = lambda name: warnings.warn(f"{name} is deprecated", stacklevel=2) or 7
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert bytecode.resolve({"library": module}, ["library", "old"])[1] == 7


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


def test_state_that_an_earlier_value_left_is_told_from_the_first_state(load):
    source = "calls = []\ndef main(): calls.append(1)"
    main = load(source).main
    first, second = record(main), record(main)
    main = load(source).main
    assert not holds(second, main)
    side_effects.repeat(first)
    assert holds(second, main)
    assert not holds(first, main)


def test_a_memo_passes_on_what_was_read_to_fill_it(load):
    source = """
write("slope", "{}")
@functools.cache
def slope(): return pathlib.Path("slope").read_text()
def main(): return slope()
"""
    main = load(source.format(1)).main
    first, second = record(main), record(main)
    for slope in 1, 2:
        main = load(source.format(slope)).main
        side_effects.repeat(first)
        assert holds(second, main) == (slope == 1)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("X = [[n] for n in range(300_000)]\ndef main(): return X", "more than"),
        ("X = (n for n in 'ab')\ndef main(): return X", "builtins.generator"),
        ("def main(): return time.time()", "time.time"),
        ("def main():\n import time\n return time.localtime()", "time.localtime"),
        ("def main(): return datetime.date.today()", "the clock"),
        ("def main(): return uuid.uuid4()", "os.urandom"),
        ("def main(): return os.stat('.')", "os.stat"),
        ("def main(): return dict(os.environ)", "all environment variables"),
        ("def main(): return subprocess.call(['true'])", "a subprocess"),
        ("def main(): return pathlib.Path('/dev/null').read_text()", "not a plain file"),
    ],
)
def test_what_cannot_be_compared_is_refused(load, source, reason):
    with pytest.raises(UncheckableError, match=reason):
        record(load(source).main)


def test_code_that_only_runs_meanwhile_is_no_dependency(load):
    module = load("""
import gc, logging
class Handler(logging.Handler):
    def emit(self, record): calls.append(time.time())
def on_collection(phase, info): calls.append(time.time())
calls, log = [], logging.Logger("meanwhile")
log.addHandler(Handler())
def main(): log.warning("at %s", time.monotonic())
""")
    recorder = recorder_of(module.main)
    gc.callbacks.append(module.on_collection)
    try:
        with recorder.watching():
            module.main()
            # Through a frame that is not the user's, as while a compiler runs.
            timeit.timeit("gc.collect(0)", "import gc", number=1)
    finally:
        gc.callbacks.remove(module.on_collection)
    assert len(module.calls) >= 3
    assert not any("calls" in fact for fact in recorder.finish())


def test_a_replaced_part_of_multiprocessing_is_no_dependency(load, monkeypatch):
    """As joblib names each semaphore, such as that of the lock in Inductor's progress bar."""
    module = load("def name(): return f'/test-{uuid.uuid4()}'\ndef main(): pass")
    monkeypatch.setattr(
        multiprocessing.synchronize.SemLock, "_make_name", staticmethod(module.name)
    )
    callers._plumbing_code.cache_clear()
    recorder = recorder_of(module.main)
    with recorder.watching():
        timeit.timeit("multiprocessing.RLock()", "import multiprocessing", number=1)
    assert not any("uuid" in fact for fact in recorder.finish())


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Returns the build of one source as a new process would see it, given its search paths."""
    source = tmp_path / "main.c"
    source.write_text("#include <stdint.h>\n#include <site/outer.h>\nint f() { return VALUE; }")

    def build(headers, libraries=()):
        for name in ("_run", "_header_digest", "library_digest", "_listing"):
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
