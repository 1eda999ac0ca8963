"""What only a trace of the compiler shows: each way of reading more than sources and flags."""

import os
import shutil
import signal
import subprocess

import pytest
from support.compilers import WRAPPER, need, reasons, write

PASTE = "#define PASTE(a, b) a##b\n#define TEXT(x) #x\n"
SECRET = "hunter2hunter2"


def program(path, text):
    write(path.parent, {path.name: text})
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("char year = PASTE(__DA, TE__)[10];", {}),
        ("char year = PASTE(__DA, TE__)[10];", {"TZ": "UTC0"}),
        ("char hour = PASTE(__TI, ME__)[0];", {"SOURCE_DATE_EPOCH": 1}),
        ("char day = PASTE(__TIME, STAMP__)[0];", {}),
        ('asm(".inc" "bin \\"data\\"");', {}),
        ('asm(".inc" "lude \\"data\\"");', {}),
        ('#pragma  GCC  dependency "data"', {}),
        ('_Pragma(TEXT(GCC dependency "data"))', {}),
    ],
)
def test_the_clock_and_other_files_are_noticed_however_spelled(
    cc, tmp_path, compiler, text, variables
):
    need(compiler)
    write(tmp_path, {"data": ".byte 1\n", "main.cpp": PASTE + text + "\n"})
    assert cc.outcome(f"{compiler} -w -c main.cpp", tmp_path, **variables) == "bypassed"


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_header_that_a_macro_names_absolutely_is_not_looked_for_elsewhere(cc, tmp_path, compiler):
    need(compiler)
    files = {"main.cpp": PASTE + "#define IN(d) TEXT(d/v.h)\n#include IN(ROOT)\n", "lib/v.h": ""}
    first, second = (write(tmp_path / name, files) for name in ("first", "second"))
    for root in first, second:
        cc.agrees(f"{compiler} -c main.cpp -DROOT={first}/lib -I{root}/lib", root)
        write(first, {"lib/v.h": "int edited;"})


@pytest.mark.parametrize("command", ["clang++ -fsanitize=address", "nvcc -ccbin clang++"])
def test_what_clang_reads_besides_headers_is_no_obstacle(cc, tmp_path, command):
    need("clang++", command.split()[0])
    write(tmp_path, {"main.cpp": "#if __has_include(<random>)\nint found;\n#endif\n"})
    assert [cc.outcome(f"{command} -c main.cpp", tmp_path) for _ in range(2)] == ["stored", "hit"]


def test_a_system_header_that_is_a_link_counts_by_its_name(cc, tmp_path):
    """GCC opens the link's target, because that has the shorter path."""
    write(tmp_path, {"main.c": "#include <v.h>\n", "a.h": "int a;", "b.h": "int b;"})
    (link := tmp_path / "system/v.h").parent.mkdir()
    for target, outcome in ("a.h", "stored"), ("b.h", "stored"), ("a.h", "hit"):
        link.unlink(missing_ok=True)
        link.symlink_to(tmp_path / target)
        assert cc.agrees(f"gcc -c main.c -isystem {link.parent}", tmp_path) == outcome


def test_a_virtualenv_within_the_checkout_may_move(cc, tmp_path):
    for root, packages, outcome in ("a", "a/.venv", "stored"), ("b", "elsewhere", "hit"):
        write(tmp_path, {f"{root}/main.c": "#include <v.h>\n", f"{packages}/include/v.h": "int v;"})
        command = f"gcc -c {tmp_path}/{root}/main.c -I{tmp_path}/{packages}/include"
        assert cc.agrees(command, tmp_path / root) == outcome


def test_a_hit_fails_where_the_compiler_would(cc, tmp_path):
    write(tmp_path, {"main.c": "#include <v.h>\n", "early/other.h": "", "late/v.h": ""})
    command = "gcc -c main.c -Wmissing-include-dirs -Iearly -Ilate"
    assert cc.agrees(command, tmp_path) == "stored"
    (tmp_path / "early/v.h").symlink_to("v.h")
    assert cc.agrees(command, tmp_path) == "none"
    shutil.rmtree(tmp_path / "early")
    assert "missing-include-dirs" in cc.run(command, tmp_path).stderr
    assert cc.run(command + " -o main.c", tmp_path).status == 1


@pytest.mark.parametrize(
    "flags", ["$SITE", "$(case $1 in -c) echo $SITE; esac)", "$(case $1 in -c) cat site; esac)"]
)
def test_what_a_script_adds_counts_even_if_only_to_a_compile(cc, tmp_path, flags):
    write(tmp_path, {"main.c": "int f() { int unused; return 1; }\n", "extra.h": "int extra;"})
    script = program(tmp_path / "bin/gcc", f'#!/bin/sh\nexec gcc {flags} "$@"\n')
    outcomes = []
    for added in "", "-O2", "-include extra.h", "-Wall -Werror", "-O2":
        write(tmp_path, {"site": added})
        outcomes.append(cc.agrees(f"{script} -c main.c", tmp_path, SITE=added, JOB=len(outcomes)))
    assert outcomes == ["stored", "stored", "stored", "none", "hit"]


def test_a_flag_or_a_file_that_a_script_slips_in_is_not_cached(cc, tmp_path):
    write(tmp_path, {"main.c": "int a;"})
    for flags, reason in [
        ("-fprofile-use", "gcc adds a flag that is not known"),
        ("$(case $1 in -c) echo -fstack-usage; esac)", "main.su is written too"),
    ]:
        script = program(tmp_path / "bin/gcc", f'#!/bin/sh\nexec gcc {flags} "$@"\n')
        assert cc.outcome(f"{script} -c main.c", tmp_path) == "bypassed"
        assert reasons(cc.daemon)[0]["reason"] == reason


def test_a_compiled_front_counts_with_its_library_and_its_variables(cc, tmp_path):
    front = """
        #include <stdlib.h>
        #include <string.h>
        #include <unistd.h>
        extern char level[];
        int main(int count, char** given) {
          char** words = memcpy(calloc(count + 2, 8), given, count * 8);
          words[0] = "gcc";
          if (strcmp(given[1], "-c") == 0) words[count] = getenv("LEVEL") ?: level;
          return execvp(words[0], words);
        }"""
    write(tmp_path, {"front.c": front, "main.c": "int f(int a) { return a * 2; }"})

    def build(level, *flags):
        write(tmp_path, {"level.c": f'char level[] = "{level}";'})
        for words in ["-shared", "level.c", "-o", "level.so"], ["front.c", *flags, "-o", "my-gcc"]:
            subprocess.run(["gcc", *words], cwd=tmp_path, check=True)

    for level, variables, outcome in [
        ("-O0", {}, "stored"),
        ("-O2", {}, "stored"),
        ("-O2", {"LEVEL": "-O0"}, "stored"),
        ("-O2", {"OTHER": "-O0"}, "hit"),
    ]:
        build(level, "./level.so")
        assert cc.agrees("./my-gcc -c main.c", tmp_path, **variables) == outcome
    build("-O2", "level.c", "-static")
    assert cc.agrees("./my-gcc -c main.c", tmp_path) == "bypassed"


def test_another_assembler_or_specs_file_counts(cc, tmp_path):
    write(tmp_path, {"main.c": "int f(int a) { return a * 2; }", "site/.keep": ""})
    variables = {"COMPILER_PATH": tmp_path / "site", "LIBRARY_PATH": tmp_path / "site"}
    assert cc.agrees("gcc -c main.c", tmp_path, **variables) == "stored"
    program(tmp_path / "site/as", f'#!/bin/sh\nexec {shutil.which("as")} --defsym site=1 "$@"\n')
    assert cc.agrees("gcc -c main.c", tmp_path, **variables) == "stored"
    (tmp_path / "site/as").unlink()
    specs = subprocess.check_output(["gcc", "-dumpspecs"], text=True)
    write(tmp_path, {"site/specs": specs.replace("*asm:\n", "*asm:\n--defsym specs=1 ")})
    assert cc.agrees("gcc -c main.c", tmp_path, **variables) == "stored"


def test_a_server_that_a_script_starts_is_neither_awaited_nor_harmed(cc, tmp_path):
    os.mkfifo(tmp_path / "in")
    os.mkfifo(tmp_path / "out")
    start = "case $1 in -c) (cat in; cat main.c > out) & esac"
    script = program(tmp_path / "bin/gcc", f'#!/bin/sh\n{start}\nexec gcc "$@"\n')
    cc.outcome(f"{script} -c main.c", write(tmp_path, {"main.c": "int a;"}))
    (tmp_path / "in").write_text("")
    assert (tmp_path / "out").read_text() == "int a;"


def test_a_compiler_that_is_killed_ends_the_wrapper_alike(cc, tmp_path):
    text = '#!/bin/sh\ncase $1 in -c) kill -USR1 $$; esac\nexec gcc "$@"\n'
    script = program(tmp_path / "bin/gcc", text)
    compiled = cc.run(f"{script} -c main.c", write(tmp_path, {"main.c": ""}))
    assert compiled.status == -signal.SIGUSR1


def test_where_it_cannot_trace_it_only_compiles(cc, tmp_path):
    need("strace")  # A process has one tracer at most.
    command = ["strace", "-f", "-o", os.devnull, *WRAPPER, "gcc", "-c", "main.c"]
    ended = cc.bare(command, write(tmp_path, {"main.c": "int compiled;"}))
    assert (ended.returncode, ended.stderr) == (0, "")
    assert b"compiled" in (tmp_path / "main.o").read_bytes()
    assert reasons(cc.daemon)[0]["reason"].startswith("the compiler cannot be traced")


def test_no_value_of_a_variable_is_stored_or_reported(cc, tmp_path):
    need("nvcc")
    write(tmp_path, {"main.cu": "", f"{SECRET}/.keep": ""})
    script = program(tmp_path / "bin/nvcc", '#!/bin/sh\nexec nvcc -DKEY=$KEY "$@"\n')
    place = tmp_path / SECRET
    variables = {
        **dict.fromkeys(("CPATH", "HOME", "LD_LIBRARY_PATH", "TMPDIR"), place),
        "PATH": f"{place}:{os.environ['PATH']}",
        "KEY": SECRET,
        "NVCC_APPEND_FLAGS": f"-DTOKEN={SECRET}",
        "CUDAFE_FLAGS": f"-D{SECRET}",
    }
    command = f"{script} -c main.cu"
    assert cc.outcome(command, tmp_path, **variables) == "stored"
    assert cc.outcome(command, tmp_path, **variables | {"CUDAFE_FLAGS": ""}) == "stored"
    assert reasons(cc.daemon)[0]["reason"] == "variable CUDAFE_FLAGS differs"
    cc.run(command, tmp_path, NVCC_APPEND_FLAGS=f"--{SECRET}")
    client = cc.daemon.client()
    (key,) = client.list_keys()
    shown = [cc.daemon.cli(*words, "--json").stdout for words in (["show", key.name], ["why"])]
    assert "NVCC_APPEND_FLAGS" in shown[0]
    assert SECRET not in str([shown, client.get_files(key)])
