"""The record of what Inductor's and Triton's C compilers read."""

import os
import shutil

import pytest
from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.native import Build
from support.compilers import write

PASTE = "#define PASTE(a, b) a##b\n#define TEXT(x) #x\n"


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Returns the build of a source that includes <v.h>, with `root`/early and /late to search."""
    source = write(tmp_path, {"cache/main.c": '#include <v.h>\n#include "stdint.h"\n'})
    monkeypatch.chdir(tmp_path)

    def build(root=tmp_path, compiler="gcc", **options):
        monkeypatch.setenv("CPATH", f"{root}/early:{root}/late")
        return Build(compiler, ["-shared"], [source / "cache/main.c"], **options)

    return build


def changes(facts, build):
    return [fact for fact, digest in facts.items() if build.observe(fact) != digest]


@pytest.mark.parametrize(
    ("text", "new", "fact"),
    [
        ("", "late/v.h", "header v.h"),
        ("", "cache/stdint.h", "beside stdint.h"),
        ("#if __has_include(<extra.h>)\n#endif", "early/extra.h", "header extra.h"),
        ("#include <sub/quotes.h>", "late/sub/stddef.h", "header sub/stddef.h"),
        ("#define HAS(x) __has_include(<x>)\n#if HAS(a.h)\n#endif", "early/a.h", "listing"),
        ("#define HAS __has_include\n#define A <a.h>\n#if HAS(A)\n#endif", "early/a.h", "listing"),
        ("#define ASK __has_include\n#if ASK (<a.h>)\n#endif", "early/a.h", "header a.h, listing"),
        ("#include <sub/computes.h>", "late/sub/float.h", "listing"),
    ],
)
def test_a_new_or_edited_header_counts_however_it_is_named(build, tmp_path, text, new, fact):
    files = {
        "late/v.h": text + "\n",
        "late/sub/quotes.h": '#include "stddef.h"\n',
        "late/sub/computes.h": PASTE + "#include TEXT(float.h)\n",
    }
    write(tmp_path, files)
    facts = build().facts()
    assert changes(facts, build(write(tmp_path / "moved", files))) == []
    assert changes(facts, build()) == []
    write(tmp_path, {new: "int changed;\n"})
    assert ", ".join(changes(facts, build())) == fact


def test_the_times_of_equal_headers_count_unless_they_only_declare(build, tmp_path):
    files = dict.fromkeys(("late/a.h", "late/b.h"), "#pragma once\nstruct Tensor;\n")
    files |= dict.fromkeys(("late/c.h", "late/d.h"), "#pragma once\nint count = 1;\n")
    write(tmp_path, files | {"late/v.h": "".join(f"#include <{n}.h>\n" for n in "abcd")})
    for name in files:
        os.utime(name, (0, 0))
    facts = build().facts()
    os.utime("late/b.h", (0, 1))
    assert changes(facts, build()) == []
    os.utime("late/d.h", (0, 1))
    assert changes(facts, build()) == ['copies ["c.h", "d.h"]']


def test_a_header_of_the_users_that_holds_its_path_may_not_move(build, tmp_path):
    files = {"late/v.h": "const char* place = __FILE__;\n"}
    facts = build(write(tmp_path, files)).facts()
    assert changes(facts, build(write(tmp_path / "moved", files))) == ["path v.h"]


@pytest.mark.parametrize(
    ("text", "use"),
    [("char* a = PASTE(__DA, TE__);", "__DATE__"), ('asm(".inc" "bin \\"a\\"");', ".incbin")],
)
def test_the_clock_and_other_files_are_refused(build, tmp_path, text, use):
    write(tmp_path, {"late/v.h": PASTE + text})
    with pytest.raises(UncheckableError, match=use):
        build().facts()


def test_a_header_that_changes_while_it_is_in_use_is_refused(build, tmp_path):
    write(tmp_path, {"late/v.h": ""})
    with pytest.raises(UncheckableError, match="changed while"):
        build(precompiled=True).facts()


def test_a_front_counts_with_the_flags_that_it_adds(build, tmp_path, monkeypatch):
    write(tmp_path, {"late/v.h": "", "site/gcc": '#!/bin/sh\nexec gcc $SITE "$@"\n'})
    os.chmod("site/gcc", 0o755)
    facts = build(compiler="site/gcc").facts()
    monkeypatch.setenv("OTHER", "-O2")
    assert changes(facts, build(compiler="site/gcc")) == []
    monkeypatch.setenv("SITE", "-O2")
    assert changes(facts, build(compiler="site/gcc")) == ["compiler"]
    monkeypatch.delenv("SITE")
    write(tmp_path, {"site/gcc": '#!/bin/sh\ngcc $SITE "$@" && true\n'})
    assert changes(facts, build(compiler="site/gcc")) == ["compiler"]


def test_a_worker_without_a_compiler_takes_anything(build):
    assert build(compiler="no-such-gcc").observe("header v.h") is None


def test_a_worker_whose_compiler_lacks_its_assembler_takes_any_object(build, tmp_path, monkeypatch):
    write(tmp_path, {"late/v.h": ""})
    compiler, facts = shutil.which("gcc"), build().facts()
    assert all(build(compiler=compiler).observe(fact) == facts[fact] for fact in facts)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert {build(compiler=compiler).observe(fact) for fact in facts} == {None}
