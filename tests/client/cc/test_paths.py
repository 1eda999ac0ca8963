"""An object that depends on where a user's file lies is served only there."""

import subprocess

import pytest
from support.compilers import need, reasons, write

SIZE_MACRO = {"site-packages/log.h": "#define WHERE sizeof(__FILE__)\n"}


def outcomes(cc, tmp_path, files, command, **variables):
    """Of the same compile in one checkout, in another, and in the first again."""
    roots = [write(tmp_path / name, files) for name in ("one", "another", "one")]
    return [
        cc.outcome(command.format(root), root, **{k: v.format(root) for k, v in variables.items()})
        for root in roots
    ]


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"main.c": "const char* a = __FILE__;"}, ""),
        ({"main.c": "#define PASTE(a, b) a##b\nconst char* a = PASTE(__FI, LE__);"}, ""),
        ({"main.c": "#include <log.h>\nint a = WHERE;", **SIZE_MACRO}, "-I{0}/site-packages"),
        ({"main.c": "#include <v.h>", "own/v.h": "const char* a = __FILE__;"}, "-isystem {0}/own"),
        ({"main.c": "int f(int* a) { return *a; }"}, "-fsanitize=undefined"),
    ],
)
def test_a_users_path_in_the_data_ties_the_object(cc, tmp_path, files, flags):
    command = f"gcc -c {{0}}/main.c {flags}"
    assert outcomes(cc, tmp_path, files, command) == ["stored", "stored", "hit"]
    assert reasons(cc.daemon)[0]["reason"].endswith("is at another path, which the object holds")


@pytest.mark.parametrize(
    ("files", "arguments", "generated"),
    [
        ({"main.c": "const char* a = __FILE__;"}, "main.c", ""),
        ({"main.c": "const char* a = __FILE__;"}, "{0}/main.c", "/other:{0}"),
        ({"main.c": "#include <assert.h>\nvoid f() { assert(0); }"}, "{0}/main.c -DNDEBUG -g", ""),
        (
            {"main.c": "#include <v.h>", "site-packages/v.h": "const char* a = __FILE__;"},
            "{0}/main.c -I{0}/site-packages",
            "",
        ),
        (
            {"main.c": "#include <v.h>", "pkg/v.h": "char a[] = __FILE__;", "pkg-1.dist-info": ""},
            "{0}/main.c -I{0}/pkg",
            "",
        ),
    ],
)
def test_other_paths_do_not(cc, tmp_path, files, arguments, generated):
    found = outcomes(cc, tmp_path, files, f"gcc -c {arguments}", KERNCACHE_GENERATED=generated)
    assert found == ["stored", "hit", "hit"]


@pytest.mark.parametrize("flag", ["-dc", "-c"])
def test_copies_of_a_cuda_source_still_link_together(cc, tmp_path, flag):
    need("nvcc")
    source = "namespace { __global__ void warm(int* p) { *p = 1; } auto kept = &warm; }\n"
    write(tmp_path, {"a/init.cu": source, "b/init.cu": source})
    for part, outcome in ("a", "stored"), ("b", "stored"), ("a", "hit"):
        assert cc.outcome(f"nvcc {flag} {part}/init.cu -o {part}.o", tmp_path) == outcome
    subprocess.run(["ld", "-r", "a.o", "b.o", "-o", "both.o"], cwd=tmp_path, check=True)
