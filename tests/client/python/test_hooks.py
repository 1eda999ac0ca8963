"""How hooks attach, and what happens when one does not fit."""

import importlib
import inspect
import re
import subprocess
import sys
from unittest import mock

import pytest
from kerncache import _report
from kerncache._hooks.imports import when_imported
from kerncache._hooks.wrapping import Hook
from support.daemon import clean_environment

LIBRARY = """
def function(a, b=1):
    return a + b

class Class:
    def __init__(self, peer):
        self.kept = peer.other

    @classmethod
    def method(cls, a):
        return a
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The name of a package that has not been imported yet."""
    name = tmp_path.name
    (tmp_path / name).mkdir()
    (tmp_path / name / "__init__.py").write_text("__version__ = '2.5.1'\nfrom .inner import *")
    (tmp_path / name / "inner.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    return name


def python(*args, **env):
    command = [sys.executable, *args]
    return subprocess.run(command, env=clean_environment() | env, capture_output=True, text=True)


@pytest.mark.parametrize("imported_first", [False, True])
def test_wraps_before_and_after_the_import(library, imported_first):
    hook = Hook("things", {f"{library}.inner": ["function", "Class.method"]})
    if imported_first:
        importlib.import_module(library)
    hook.wraps("function")(lambda f, a, b=1: -f(a, b))
    hook.wraps("method")(lambda f, cls, *args: -f(cls, *args))
    package = importlib.import_module(library)
    assert (package.function(2, b=3), package.Class.method(7)) == (-5, -7)


def test_reaches_a_module_that_took_the_function_while_its_owner_was_imported(library, tmp_path):
    (tmp_path / library / "inner.py").write_text(f"{LIBRARY}\nfrom . import user")
    (tmp_path / library / "user.py").write_text("from .inner import function")
    Hook("things", {f"{library}.inner": ["function"]}).wraps("function")(lambda f, a, b=1: -f(a, b))
    assert importlib.import_module(f"{library}.user").function(2) == -3


def test_wraps_a_module_that_is_running_when_the_hook_is_installed(library, tmp_path):
    (tmp_path / library / "inner.py").write_text(f"from . import trigger\n{LIBRARY}")
    (tmp_path / library / "trigger.py").touch()
    wraps = Hook("things", {f"{library}.inner": ["function"]}).wraps("function")
    when_imported(f"{library}.trigger", lambda: wraps(lambda f, a, b=1: -f(a, b)))
    assert importlib.import_module(library).function(2) == -3


@pytest.mark.parametrize(
    ("name", "wrapper", "used", "problem"),
    [
        ("Class.gone", lambda f: 0, [], "has no Class.gone"),
        ("function", lambda f, a: 0, [], "takes (a, b)"),
        ("function", lambda f, b, *rest: 0, [], "takes (a, b)"),
        ("function", None, [], "function could not be wrapped"),
        ("function", lambda f, *args: 0, ["gone"], "has no gone"),
        ("function", lambda f, *args: 0, ["function: b c"], "function has no c"),
        ("function", lambda f, *args: 0, ["Class: kept other"], "Class has no other"),
        ("function", lambda f, *args: 0, ["gone (2.5-2.5)"], "has no gone"),
    ],
)
def test_a_misfit_turns_the_whole_hook_off(library, monkeypatch, name, wrapper, used, problem):
    warnings = []
    monkeypatch.setattr(_report.log, "warning", warnings.append)
    inner = f"{library}.inner"
    hook = Hook(library, {inner: ["Class.method", name]}, {inner: used})
    hook.wraps("method")(lambda f, cls, a: 0)
    if wrapper:
        hook.wraps(name)(wrapper)
    package = importlib.import_module(library)
    assert (package.function(2), package.Class.method(7)) == (3, 7)
    assert len(warnings) == 1
    assert problem in warnings[0]
    assert problem in hook.find_problem()
    assert not Hook("another", uses={inner: ["function"]}, needs=[hook]).fits()


@pytest.mark.parametrize(
    ("version", "entry", "fits"),
    [
        ("2.5.1", "gone (2.6-)", True),
        ("2.5.1", "gone (-2.4)", True),
        ("2.10.0+cu130", "gone (2.9-)", False),
        ("2.6.0a0+1234abc", "gone (2.6-)", True),
        ("2.6.0.dev20270101", "gone (2.5-)", False),
        ("2.6.0rc1", "gone (2.6-)", False),
    ],
)
def test_a_name_is_needed_only_in_the_releases_that_have_it(library, version, entry, fits):
    importlib.import_module(library).__version__ = version
    assert Hook(library, uses={f"{library}.inner": [entry]}).fits() == fits


def test_a_function_that_the_job_has_replaced_is_no_misfit(library):
    importlib.import_module(f"{library}.inner").function = lambda *args: 0
    assert Hook(library, uses={f"{library}.inner": ["function: a b"]}).fits()


def test_a_hook_imports_nothing_in_the_middle_of_its_packages_import(library, tmp_path):
    (tmp_path / library / "inner.py").write_text(f"from . import trigger\n{LIBRARY}")
    (tmp_path / library / "trigger.py").touch()
    hook, answers = Hook(library, uses={f"{library}.inner": ["function"]}), []
    when_imported(f"{library}.trigger", lambda: answers.append(hook.fits()))
    importlib.import_module(library)
    assert [*answers, hook.fits()] == [False, True]


def test_a_wrapper_can_ask_which_arguments_were_given(library):
    def wrapper(original, /, *args, **kwargs):
        return list(inspect.signature(original).bind(*args, **kwargs).arguments)

    Hook(library, {f"{library}.inner": ["function"]}).wraps("function")(wrapper)
    assert importlib.import_module(library).function(1, b=2) == ["a", "b"]


@pytest.mark.parametrize("calls_original", [False, True])
def test_a_wrappers_own_error_costs_a_warning_and_no_second_call(
    library, monkeypatch, calls_original
):
    def wrapper(original, a, b=1):
        if calls_original:
            original(a, b)
        raise KeyError("a fault of the cache's")

    warnings, hook = [], Hook(library, {f"{library}.inner": ["function"]})
    monkeypatch.setattr(_report.log, "warning", warnings.append)
    hook.wraps("function")(wrapper)
    function = importlib.import_module(library).function
    addend = mock.MagicMock()
    assert function(addend) is addend.__add__.return_value
    assert addend.__add__.call_count == 1
    with pytest.raises(TypeError):  # The job's own error is not hidden.
        function("a", 1)
    assert len(warnings) == 1
    assert "a fault of the cache's" in warnings[0]


@pytest.mark.every_release
def test_every_feature_works_with_the_installed_packages():
    check = python("-m", "kerncache")
    assert check.returncode == 0, check.stdout + check.stderr
    for feature in ("FX graphs", "AOTAutograd's results", "frames", "--gemms", "Triton kernels"):
        assert re.search(rf"^  {feature} +ok$", check.stdout, re.MULTILINE)


def test_the_check_notices_a_feature_whose_names_fit_but_that_caches_nothing():
    check = python("-m", "kerncache", TORCHINDUCTOR_AUTOGRAD_CACHE="0")
    assert check.returncode == 1
    rows = re.findall(r"^  (.*?) +OFF: a second compile", check.stdout, re.MULTILINE)
    assert rows == ["AOTAutograd's results", "frames"]


def test_the_check_says_what_does_not_fit_and_how_to_mend_it(tmp_path):
    (tmp_path / "triton").mkdir()
    (tmp_path / "triton/__init__.py").touch()
    hide = "import sys; sys.modules.update(torch=None, cache_dit=None, magi_compiler=None)"
    code = f"{hide}; from kerncache.__main__ import main; sys.exit(main())"
    check = python("-c", code, PYTHONPATH=str(tmp_path))
    assert check.returncode == 1
    assert "OFF: No module named 'triton.knobs'" in check.stdout
    assert "upgrade kerncache" in check.stdout


def test_a_package_that_is_not_switched_on_changes_nothing():
    code = """if True:
        import os, sys, torch._inductor.remote_cache as remote
        assert not hasattr(remote.create_cache, "__wrapped__")
        assert "grpc" not in sys.modules and "KERNCACHE_ENABLE" not in os.environ
        assert not [finder for finder in sys.meta_path if "kerncache._hooks" in repr(finder)]
    """
    result = python("-c", code)
    assert result.returncode == 0, result.stderr


def test_switching_on_loads_nothing_heavy_into_other_programs():
    result = python("-c", "import sys; print(*sys.modules)", KERNCACHE_ENABLE="1")
    assert {"kerncache", "grpc", "torch"} & set(result.stdout.split()) == {"kerncache"}


def test_a_job_may_ask_to_skip_tracing_after_it_has_started():
    code = """if True:
        import os, kerncache
        kerncache.enable()
        os.environ["KERNCACHE_SKIP_TRACING"] = "1"
        import torch._inductor, torch._dynamo
        print(hasattr(torch._dynamo.guards.install_guard, "__wrapped__"))
    """
    assert python("-c", code, KERNCACHE_ENDPOINT="unix:/nonexistent/grpc.sock").stdout == "True\n"
