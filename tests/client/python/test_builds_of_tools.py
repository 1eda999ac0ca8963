"""A tool's package and its programs count by all their bytes, which are read once."""

import shutil
import sys
import types

import pytest
from kerncache._dependencies import native_files
from kerncache._dependencies.instances import UncheckableError
from kerncache._session import Session, digests
from kerncache._tools import nvcc, packages
from support.compilers import write

LARGE = "\x7fELF" + "\0" * (1 << 20) + "{}" + "\0" * (1 << 20)


@pytest.fixture(autouse=True)
def files_read(daemon, monkeypatch):
    monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
    monkeypatch.setattr(digests, "session", Session())
    monkeypatch.setattr(digests, "_MIN_AGE", 0)
    paths, of_file = [], digests.of_file
    monkeypatch.setattr(digests, "of_file", lambda path: paths.append(path) or of_file(path))
    return paths


@pytest.fixture
def install(monkeypatch, tmp_path):
    def install(place, middle):
        files = {"__init__.py": "", "lib/compiler.so.1": LARGE.format(middle), "README": place}
        module = types.SimpleNamespace(__path__=[str(write(tmp_path / place, files))])
        monkeypatch.setitem(sys.modules, "toy", module)
        return packages.Package("toy")

    return install


def test_a_package_counts_by_its_code_wherever_it_lies(install, files_read):
    assert install("a", 1).build == install("b", 1).build != install("c", 2).build
    files_read.clear()
    assert packages.Package("toy").build
    assert files_read == []


def test_a_package_that_has_changed_since_its_import_is_not_named(install):
    imported = install("a", 1)
    install("a", 22)
    with pytest.raises(UncheckableError, match="changed since its import"):
        assert imported.build


@pytest.fixture
def begin(tmp_path):
    """Begins the facts of a build that includes <v.h>, with a script in front of g++."""
    script = f'#!/bin/sh\nexec {shutil.which("g++")} "$@"\n'
    write(tmp_path, {"include/v.h": "", "cxx": script})
    (tmp_path / "cxx").chmod(0o755)
    command = [str(tmp_path / "cxx"), f"-I{tmp_path}/include"]

    def begin():
        tools = nvcc.Toolchain("nvcc", {"tool": tmp_path})
        return tools.begin_facts([nvcc.Compile(command, "main.cpp", "#include <v.h>\n")])

    return begin


def changes(facts, root):
    """As a new process finds them."""
    native_files.watch(str(marker := root / f"marker-{len(list(root.iterdir()))}"))
    marker.touch()
    tools = nvcc.Toolchain("nvcc", {"tool": root})
    return [fact for fact, digest in facts.items() if tools.observe(fact) != digest]


def test_a_reader_reads_no_file_of_a_build_until_one_changes(begin, files_read, tmp_path):
    facts = begin()()
    files_read.clear()
    assert (changes(facts, tmp_path), files_read) == ([], [])
    write(tmp_path, {"include/v.h": "int changed;"})
    assert changes(facts, tmp_path) == ["header v.h"]
    assert not [path for path in files_read if path.endswith("cc1plus")]


def test_a_header_that_changes_during_the_build_is_refused(begin, tmp_path):
    finish = begin()
    finish()
    write(tmp_path, {"include/v.h": "int changed;"})
    with pytest.raises(UncheckableError, match=r"v\.h changed while"):
        finish()
