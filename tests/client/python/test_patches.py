"""Which changes to a compiler's package are taken for a job's patches."""

import functools
import importlib
import sys

import pytest
from kerncache._dependencies.patches import Patches, Rules

SOURCE = """
LIMIT = 8
calls = 0
rules = {"add": lambda: 1}
cache = {}

def lower(mode="exact"):
    global calls
    calls += 1
    cache[mode] = Printer()
    rules["registered " + mode] = other

def other():
    pass

class Base:
    def show(self):
        pass

class Printer(Base):
    WIDTH = 80
    made = 0

    def __init__(self):
        self.template = "{}"
        Printer.made += 1

printer = Printer()
"""
RULES = Rules("toy", compiling=("toy",), is_registered=lambda key: "registered" in str(key))


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/__init__.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("kerncache._dependencies.origin._TOOLCHAIN", {"toy", "kerncache"})
    yield importlib.import_module("toy")
    del sys.modules["toy"]


def mine():
    pass


def places(patches):
    return [each.place for each in patches.find()]


def apply(change, toy):
    exec(change, {"toy": toy, "mine": mine, "functools": functools, "__name__": __name__})


WITH_USERS_CODE = {
    "toy.lower = mine": "toy:lower",
    "toy.lower = functools.wraps(toy.lower)(lambda: 0)": "toy:lower",
    "toy.Base.show = staticmethod(mine)": "toy:Base.show",
    "toy.Printer.show = property(mine)": "toy:Printer.show",
    "toy.Printer = type('Printer', (toy.Printer,), {})": "toy:Printer",
    "toy.rules['add'] = functools.partial(mine)": "toy:rules[add]",
    "toy.cache['new'] = mine": "toy:cache[new]",
}
WITHOUT = {
    "toy.lower = toy.other": "toy:lower",
    "toy.lower = functools.partial(toy.lower, 'fast')": "toy:lower",
    "del toy.other": "toy:other",
    "exec('def other(): return 1', vars(toy))": "toy:other",
    "toy.other.__code__ = mine.__code__": "toy:other",
    "toy.lower.__defaults__ = ('fast',)": "toy:lower",
    "toy.LIMIT = 16": "toy:LIMIT",
    "toy.Printer.WIDTH = 100": "toy:Printer.WIDTH",
    "toy.printer.template = '{!r}'": "toy:printer[template]",
    "del toy.rules['add']": "toy:rules[add]",
    "toy.rules['registered mul'] = toy.other": "toy:rules[registered mul]",
}


@pytest.mark.parametrize(("change", "place"), (WITH_USERS_CODE | WITHOUT).items())
def test_a_patch_is_found_and_outlasts_a_compile(toy, change, place):
    patches, lower = Patches(RULES, is_late=False), toy.lower
    apply(change, toy)
    assert places(patches) == [place]
    with patches.own_changes():
        toy.rules["registered by a compile"] = lower
    assert places(patches) == [place]


@pytest.mark.parametrize(("change", "place"), WITH_USERS_CODE.items())
def test_the_users_code_is_found_even_if_it_came_first(toy, change, place):
    apply(change, toy)
    assert places(Patches(RULES, is_late=True)) == [place]


def test_the_compilers_own_state_is_no_patch(toy):
    patches = Patches(RULES, is_late=False)
    with patches.own_changes():
        toy.lower()
        toy.other = toy.lower
    toy.cache.clear()
    assert places(patches) == []


def test_a_second_graph_of_one_compile_sees_only_the_jobs_patches(toy):
    patches = Patches(RULES, is_late=False)
    toy.LIMIT = 16
    with patches.own_changes():
        toy.other, toy.Printer.WIDTH, toy.Base.show = toy.lower, 100, mine
        assert places(patches) == ["toy:Base.show", "toy:LIMIT"]


def test_a_patch_that_is_undone_is_gone(toy):
    patches = Patches(RULES, is_late=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(toy, "lower", mine)
        patch.setitem(toy.rules, "add", mine)
        with patches.own_changes():
            pass
        assert len(places(patches)) == 2
    assert places(patches) == []


def test_a_patch_is_found_across_a_change_of_versions(toy):
    patches = Patches(RULES, is_late=False)
    toy.lower = toy.rules["add"] = mine
    patches.use_versions(lambda live: list(map(id, live.values())))
    toy.LIMIT = 16
    assert places(patches) == ["toy:LIMIT", "toy:lower", "toy:rules[add]"]
