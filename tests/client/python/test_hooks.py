"""How hooks attach, and what happens when one does not fit."""

import importlib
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
    @classmethod
    def method(cls, a):
        return a
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The name of a package that has not been imported yet."""
    name = tmp_path.name
    (tmp_path / name).mkdir()
    (tmp_path / name / "__init__.py").write_text("from .inner import Class, function")
    (tmp_path / name / "inner.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    return name


def python(*args, **env):
    command = [sys.executable, *args]
    return subprocess.run(command, env=clean_environment() | env, capture_output=True, text=True)


@pytest.mark.parametrize("imported_first", [False, True])
def test_wraps_before_and_after_the_import(library, imported_first):
    hook = Hook("things")
    hook.wraps(f"{library}.inner", "renamed", "function")(lambda f, a, b=1: -f(a, b))
    hook.wraps(f"{library}.inner", "Class.method")(lambda f, cls, *args: -f(cls, *args))
    if imported_first:
        importlib.import_module(library)
    hook.install()
    package = importlib.import_module(library)
    assert (package.function(2, b=3), package.Class.method(7)) == (-5, -7)


def test_wraps_a_module_that_is_running_when_the_hook_is_installed(library, tmp_path):
    (tmp_path / library / "inner.py").write_text(f"from . import trigger\n{LIBRARY}")
    (tmp_path / library / "trigger.py").touch()
    hook = Hook("things")
    hook.wraps(f"{library}.inner", "function")(lambda f, a, b=1: -f(a, b))
    when_imported(f"{library}.trigger", hook.install)
    assert importlib.import_module(library).function(2) == -3


@pytest.mark.parametrize(
    ("name", "wrapper", "problem"),
    [
        ("Gone.method", lambda f: 0, "has no Gone.method"),
        ("function", lambda f, a: 0, "takes (a, b)"),
        ("function", lambda f, b, *rest: 0, "takes (a, b)"),
    ],
)
def test_a_misfit_turns_the_whole_hook_off(library, monkeypatch, name, wrapper, problem):
    warnings = []
    monkeypatch.setattr(_report.log, "warning", warnings.append)
    hook = Hook(library)
    hook.wraps(f"{library}.inner", "Class.method")(lambda f, cls, a: 0)
    hook.wraps(f"{library}.inner", name)(wrapper)
    hook.install()
    package = importlib.import_module(library)
    assert (package.function(2), package.Class.method(7)) == (3, 7)
    assert len(warnings) == 1
    assert problem in warnings[0]
    assert problem in hook.find_problem()


@pytest.mark.parametrize("calls_original", [False, True])
def test_a_wrappers_own_error_costs_a_warning_and_no_second_call(
    library, monkeypatch, calls_original
):
    def wrapper(original, a, b=1):
        if calls_original:
            original(a, b)
        raise KeyError("a fault of the cache's")

    warnings, hook = [], Hook(library)
    monkeypatch.setattr(_report.log, "warning", warnings.append)
    hook.wraps(f"{library}.inner", "function")(wrapper)
    hook.install()
    function = importlib.import_module(library).function
    addend = mock.MagicMock()
    assert function(addend) is addend.__add__.return_value
    assert addend.__add__.call_count == 1
    with pytest.raises(TypeError):  # The job's own error is not hidden.
        function("a", 1)
    assert len(warnings) == 1
    assert "a fault of the cache's" in warnings[0]


def test_every_hook_fits_the_installed_packages():
    check = python("-m", "kerncache")
    assert check.returncode == 0, check.stdout + check.stderr
    assert "ok" in check.stdout


def test_the_check_says_what_does_not_fit_and_how_to_mend_it(tmp_path):
    (tmp_path / "triton").mkdir()
    (tmp_path / "triton/__init__.py").touch()
    hide = "import sys; sys.modules.update(torch=None, cache_dit=None, magi_compiler=None)"
    code = f"{hide}; from kerncache.__main__ import main; sys.exit(main())"
    check = python("-c", code, PYTHONPATH=str(tmp_path))
    assert check.returncode == 1
    assert "OFF: No module named 'triton.compiler'" in check.stdout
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
