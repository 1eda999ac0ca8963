"""`kerncache cc` under KERNCACHE_CHECK=1."""

import pytest
from support.compilers import need, reasons, write

CHECK = {"KERNCACHE_CHECK": 1}


@pytest.fixture
def fickle(tmp_path):
    """A compiler that takes a flag from a variable whose name its script does not spell."""
    script = '#!/bin/sh\nv=SI\ncase $1 in -c) eval "f=\\$${v}TE"; esac\nexec gcc $f "$@"\n'
    write(tmp_path, {"bin/gcc": script, "main.c": "int value = VALUE;"})
    (tmp_path / "bin/gcc").chmod(0o755)
    return "bin/gcc -c main.c"


def test_a_difference_is_reported_and_replaces_the_entry(cc, tmp_path, fickle):
    assert cc.outcome(fickle, tmp_path, SITE="-DVALUE=1") == "stored"
    old = (tmp_path / "main.o").read_bytes()
    checked = cc.run(fickle, tmp_path, SITE="-DVALUE=2", **CHECK)
    new = (tmp_path / "main.o").read_bytes()
    where = "the object differs at byte 0 of .data"
    assert (checked.outcome, checked.status, new != old) == ("stored", 0, True)
    assert checked.stderr == f"kerncache: check of 'main.c' failed: {where}\n"
    assert reasons(cc.daemon)[0]["reason"] == f"check failed: {where}"
    assert cc.agrees(fickle, tmp_path, SITE="-DVALUE=2") == "hit"


def test_an_entry_goes_if_the_compiler_fails(cc, tmp_path, fickle):
    assert cc.outcome(fickle, tmp_path, SITE="-DVALUE=1") == "stored"
    checked = cc.run(fickle, tmp_path, **CHECK)
    assert (checked.status, "failed: the compiler fails" in checked.stderr) == (1, True)
    assert not list(cc.daemon.client().list_keys())


@pytest.mark.parametrize(
    ("command", "places"),
    [
        ("gcc -g -O2 -c {0}/main.c", ["one", "another"]),
        ("clang -g -c {0}/main.c", ["one", "another"]),
        ("gcc -flto -c main.c", ["one"]),
        ("nvcc -c {0}/main.cu", ["one", "another"]),
        ("nvcc -dc random.cu", ["one"]),
    ],
)
def test_what_varies_between_compiles_is_no_difference(cc, tmp_path, command, places):
    need(command.split()[0])
    kernel = "namespace { __global__ void k(int* p) { *p = 1; } auto kept = &k; }\n"
    plain = '#warning "once"\nint f() { return 1; }\n'
    files = {"main.c": plain, "main.cu": kernel + plain, "random.cu": kernel}
    made = cc.run(command.format(tmp_path / "one"), write(tmp_path / "one", files))
    assert made.outcome == "stored"
    for name in places:
        root = write(tmp_path / name, files)
        checked = cc.run(command.format(root), root, **CHECK)
        assert (checked.outcome, checked.status) == ("hit", 0)
        assert checked.stderr == made.stderr.replace("/one/", f"/{name}/")
        if "-g" in command:
            assert f"/{name}".encode() in (root / "main.o").read_bytes()
