"""`kerncache cc` with real compilers."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from support.bucket import node_options
from support.compilers import WRAPPER, Compilers, need, read_depfile, reasons, write
from support.daemon import wait_until

PROJECT = {
    "main.cpp": "#include <value.h>\n#include <system.h>\nint main() { return VALUE + SYSTEM; }\n",
    "include/value.h": "#define VALUE 1\n",
    "system/system.h": "#define SYSTEM 10\n",
}
COMPILE = "g++ -c main.cpp -Iearly -Iinclude -isystem system -o main.o"
DEFINES_ONCE = "#pragma once\nint g() { return 0; }\n"


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "project", PROJECT)


def result_of(directory):
    """Links main.o, and returns the program's exit status."""
    subprocess.run(["gcc", "main.o", "-o", "main"], cwd=directory, check=True)
    return subprocess.run("./main", cwd=directory).returncode


def held_compiler(directory):
    """A g++ that logs each real compile, and then waits until the file `go` exists."""
    script = f"""#!/bin/sh
case " $* " in *" -c "*)
  echo $$ >> {directory}/log
  for _ in $(seq 600); do [ -e {directory}/go ] && break; sleep 0.1; done
esac
exec {shutil.which("g++")} "$@"
"""
    write(directory, {"g++": script, "log": ""})
    (directory / "g++").chmod(0o755)
    return [str(directory / "g++"), *COMPILE.split()[1:]]


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("depfile_flags", ["-MD", "-MMD -MP -MF x.d -MT a -MQ $b"])
def test_a_hit_elsewhere_leaves_what_the_compiler_would(cc, tmp_path, compiler, depfile_flags):
    need(compiler)
    files = PROJECT | {"include/value.h": '#include <climits>\n#warning "old"\n#define VALUE 1\n'}
    depfile = "x.d" if "-MF" in depfile_flags else "main.d"
    for name, outcome in ("first", "stored"), ("with #odd$ name", "hit"):
        root = write(tmp_path / name, files)
        command = [compiler, "-c", "main.cpp", f"-I{root}/include", "-isystem", f"{root}/system"]
        command += depfile_flags.split()
        wrapped = cc.run(command, root)
        made = (root / "main.o").read_bytes(), read_depfile(root / depfile)
        mode, rules = (root / "main.o").stat().st_mode, (root / depfile).read_text().count(":\n")
        bare = cc.bare(command, root)
        assert (wrapped.outcome, wrapped.status, wrapped.stderr) == (outcome, 0, bare.stderr)
        assert "old" in bare.stderr
        assert made == ((root / "main.o").read_bytes(), read_depfile(root / depfile))
        assert mode == (root / "main.o").stat().st_mode
        assert rules == (root / depfile).read_text().count(":\n")
    assert cc.counters()["puts"] == 1


@pytest.mark.parametrize(
    ("edit", "result", "reason"),
    [
        ({"include/value.h": "#define VALUE 2\n"}, 12, "header value.h differs"),
        ({"system/system.h": "#define SYSTEM 20\n"}, 21, "header system.h differs"),
        ({"early/value.h": "#define VALUE 3\n"}, 13, "header value.h differs"),
        ({"include/system.h": "#define SYSTEM 30\n"}, 31, "header system.h differs"),
    ],
)
def test_why_names_the_header_that_changed(cc, project, edit, result, reason):
    assert cc.outcome(COMPILE + " -MMD", project) == "stored"
    write(project, edit)
    assert (cc.outcome(COMPILE + " -MMD", project), result_of(project)) == ("stored", result)
    assert reasons(cc.daemon)[0]["reason"] == reason
    shutil.rmtree(project)
    assert cc.outcome(COMPILE, write(project, PROJECT)) == "hit"
    assert result_of(project) == 11


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(cc, project):
    header = project / "include/value.h"
    before = header.stat()
    wait_until(lambda: time.time() > before.st_ctime + 2.1, "its digest to be cached by its stat")
    assert [cc.outcome(COMPILE, project) for _ in range(2)] == ["stored", "hit"]
    header.write_text("#define VALUE 2\n")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (cc.outcome(COMPILE, project), result_of(project)) == ("stored", 12)


def test_why_names_the_flag_or_the_neighbour_that_changed(cc, project):
    write(project, {"main.cpp": '#include "settings.h"\n', "settings.h": "int a;"})
    cc.outcome(COMPILE + " -O1", project)
    cc.outcome(COMPILE + " -O1 -DWIDE", project)
    assert "flags: wanted '-c -O1 -DWIDE', stored '-c -O1'" in cc.daemon.cli("why").stdout
    cc.outcome(COMPILE + " -O1", write(project, {"settings.h": "int b;"}))
    assert [each["field"] for each in reasons(cc.daemon)[0]["differences"]] == ["header settings.h"]


def test_one_source_beside_many_settings_keeps_them_all(cc, tmp_path):
    for outcome in "stored", "hit":
        for number in range(6):
            files = {"main.cpp": '#include "config.inc"', "config.inc": f"int a = {number};"}
            assert cc.outcome("g++ -c main.cpp", write(tmp_path / str(number), files)) == outcome


@pytest.mark.parametrize("variable", ["CPATH", "CPLUS_INCLUDE_PATH"])
def test_the_search_variables_count(cc, project, variable):
    write(project, {"other/system.h": "#define SYSTEM 40\n"})
    for directory, result in ("system", 11), ("other", 41):
        assert cc.outcome("g++ -c main.cpp -Iinclude", project, **{variable: directory}) == "stored"
        assert result_of(project) == result


def test_the_compiler_and_the_machine_count(cc, project, tmp_path):
    real = shutil.which("g++")
    for added, outcome in ("x86-64", "stored"), ("nehalem", "stored"), ("x86-64", "hit"):
        # The command says `native` each time, and the compiler decides what that means.
        write(tmp_path, {"bin/g++": f'#!/bin/sh\nexec {real} "$@" -march=$(cat {tmp_path}/cpu)\n'})
        write(tmp_path, {"cpu": added})
        (tmp_path / "bin/g++").chmod(0o755)
        path = f"{tmp_path}/bin:{os.environ['PATH']}"
        assert cc.outcome(COMPILE + " -march=native", project, PATH=path) == outcome


def test_a_compiler_that_appears_on_the_path_is_noticed(cc, project, tmp_path):
    need("clang++")
    (tmp_path / "bin").mkdir()
    path = f"{tmp_path}/bin:{os.environ['PATH']}"
    assert cc.outcome(COMPILE, project, PATH=path) == "stored"
    (tmp_path / "bin/g++").symlink_to(shutil.which("clang++"))
    assert cc.outcome(COMPILE, project, PATH=path) == "stored"
    assert b"clang" in (project / "main.o").read_bytes()


@pytest.mark.parametrize(
    ("text", "flags", "reason"),
    [
        ("const char* a = __DATE__;", "", "value.h uses __DATE__"),
        ("const char* a = __TI\\\nME__;", "", "value.h uses __TIME__"),
        ("const char* a = WHEN;", "-DWHEN=__TIMESTAMP__", "a flag uses __TIMESTAMP__"),
        ('asm(".incbin \\"main.cpp\\"");', "", "value.h uses .incbin"),
        ("", "--coverage", "the flag '--coverage' is not known"),
        ("", "-fprofile-use=x", "the flag '-fprofile-use=x' is not known"),
        ("", "-gsplit-dwarf", "the flag '-gsplit-dwarf' is not known"),
        ("", "-Wp,-MD,x.d", "the flag '-Wp,-MD,x.d' is not known"),
        ("", "@/dev/null", "the flag '@/dev/null' is not known"),
    ],
)
def test_what_cannot_be_cached_is_compiled_and_counted(cc, project, text, flags, reason):
    write(project, {"include/value.h": f"#define VALUE 1\n{text}\n"})
    assert cc.outcome(f"{COMPILE} {flags}", project) == "bypassed"
    assert b"main" in (project / "main.o").read_bytes()
    assert reasons(cc.daemon)[0]["reason"] == reason
    assert not list(cc.daemon.client().list_keys())


def test_a_computed_name_is_followed_through_a_linked_system_directory(cc, project):
    """As Thrust names its headers, and as CUDA is installed."""
    chosen = "#define ROOT lib/two\n#define CHOSEN <ROOT/policy.h>\n#include CHOSEN\n"
    write(project, {"system/system.h": chosen, "system/lib/two/policy.h": "#define SYSTEM 10\n"})
    (project / "a long name for it").symlink_to("system")
    command = [*COMPILE.split()[:5], "-isystem", f"{project}/a long name for it"]
    assert [cc.outcome(command, project) for _ in range(2)] == ["stored", "hit"]
    write(project, {"early/lib/two/policy.h": "#define SYSTEM 20\n"})
    assert (cc.outcome(command, project), result_of(project)) == ("stored", 21)


def test_the_depfile_has_both_copies_of_what_the_maker_found_once(cc, project):
    write(project, {"main.cpp": '#include <value.h>\n#include "value.h"\n', "early/other.h": ""})
    command = COMPILE + " -MMD -iquote include"
    assert cc.outcome(command, project) == "stored"
    write(project, {"early/value.h": PROJECT["include/value.h"]})
    assert cc.outcome(command, project) == "hit"
    expected = {f"{project}/{name}" for name in ("main.cpp", "early/value.h", "include/value.h")}
    assert read_depfile(project / "main.d")[1] == expected


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_header_that_is_only_tested_for_counts(cc, project, compiler):
    need(compiler)
    test = "#if __has_include(<extra.h>)\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n"
    command = COMPILE.replace("g++", compiler)
    assert cc.outcome(command, write(project, {"include/value.h": test})) == "stored"
    write(project, {"early/extra.h": ""})
    assert (cc.outcome(command, project), result_of(project)) == ("stored", 12)
    assert reasons(cc.daemon)[0]["reason"] == "header extra.h has appeared"


def test_the_times_of_equal_headers_count_unless_a_package_only_declares_in_them(cc, project):
    """To GCC's `#pragma once`, files with the same content and time are one file."""
    declares = "#pragma once\n#include <stddef.h>\nnamespace at { class Tensor; }\n"
    files = {"a.h": declares, "b.h": declares} | dict.fromkeys(("c.h", "d.h"), DEFINES_ONCE)
    package = write(project / "site-packages", files)
    write(project, {"main.cpp": "".join(f"#include <{name}>\n" for name in files)})
    for name in files:
        os.utime(package / name, (0, 0))
    command = f"{COMPILE} -isystem {package}"
    assert cc.outcome(command, project) == "stored"
    os.utime(package / "b.h", (0, 1))
    assert cc.outcome(command, project) == "hit"
    os.utime(package / "d.h", (0, 1))
    assert "redefinition" in cc.run(command, project).stderr


def test_a_comment_may_speak_of_the_date(cc, project):
    write(project, {"include/value.h": "#define VALUE 1'0 /* __DATE__ */ // __TIME__\n"})
    assert cc.outcome(COMPILE, project) == "stored"


def test_other_commands_run_untouched(cc, project):
    cc.outcome(COMPILE, project)
    for command in "g++ main.o -o main", "g++ --version", "g++ -c main.cpp main.cpp", "echo -c a.c":
        wrapped, bare = cc.run(command, project), cc.bare(command.split(), project)
        assert vars(wrapped) == {
            "outcome": "bypassed",
            "status": bare.returncode,
            "stdout": bare.stdout,
            "stderr": bare.stderr,
        }
    assert cc.outcome(COMPILE.replace("main.o", "/dev/null"), project) == "bypassed"
    missing = cc.run("no-such-g++ -c main.cpp", project)
    assert (missing.status, "no-such-g++" in missing.stderr) == (127, True)


def test_a_precompiled_header_is_neither_stored_nor_overlooked(cc, project):
    assert cc.outcome(COMPILE, project) == "stored"
    write(project, {"old.h": "#define VALUE 5\n"})
    cc.bare(["g++", "-x", "c++-header", "old.h", "-o", "include/value.h.gch"], project)
    assert (cc.outcome(COMPILE, project), result_of(project)) == ("bypassed", 15)


def test_a_failure_is_not_stored(cc, project):
    write(project, {"include/value.h": "#error broken\n"})
    wrapped, bare = cc.run(COMPILE, project), cc.bare(COMPILE.split(), project)
    assert (wrapped.outcome, wrapped.status, wrapped.stderr) == ("none", 1, bare.stderr)


def test_a_header_that_leaves_the_systems_directories_can_fail_again(cc, project):
    write(project, {"system/system.h": "#define SYSTEM 10\nstatic void f() { int unused; }\n"})
    strict = COMPILE + " -Wunused-variable -Werror"
    assert cc.outcome(strict, project) == "stored"
    assert cc.run(strict.replace("-isystem ", "-I"), project).status == 1


def start(cc, command, directory):
    return subprocess.Popen([*WRAPPER, *command], cwd=directory, env=cc.environment())


def test_eight_at_once_compile_once_and_one_takes_over_from_a_dead_maker(cc, tmp_path):
    command = held_compiler(tmp_path)
    roots = [write(tmp_path / str(number), PROJECT) for number in range(9)]
    doomed = start(cc, command, roots.pop())
    compiler = int(wait_until((tmp_path / "log").read_text, "the first compile"))
    others = [start(cc, command, root) for root in roots]
    wait_until(lambda: cc.counters()["lease_waits"] == 8, "all to wait")
    doomed.terminate()
    assert doomed.wait() == -signal.SIGTERM
    assert not os.path.exists(f"/proc/{compiler}")
    (tmp_path / "go").touch()
    assert [each.wait(60) for each in others] == [0] * 8
    assert len((tmp_path / "log").read_text().split()) == 2
    assert len({(root / "main.o").read_bytes() for root in roots}) == 1


def test_a_header_that_changes_during_the_compile_is_not_trusted(cc, project, tmp_path):
    compile = start(cc, held_compiler(tmp_path), project)
    wait_until((tmp_path / "log").read_text, "the compile")

    def edit_is_later():
        """File times come from a coarse clock, which may not have ticked since the start."""
        (header := project / "include/value.h").write_text("#define VALUE 2\n")
        return header.stat().st_ctime_ns > (tmp_path / "log").stat().st_ctime_ns

    wait_until(edit_is_later, "the clock to tick")
    (tmp_path / "go").touch()
    assert compile.wait(60) == 0
    assert reasons(cc.daemon)[0]["reason"] == "value.h changed during the compile"
    assert not list(cc.daemon.client().list_keys())


def test_without_a_daemon_it_just_compiles(cc, project):
    command = [*WRAPPER, *COMPILE.split()]
    cc.daemon.freeze()
    assert cc.bare(command, project, KERNCACHE_TIMEOUT="1s").stderr == ""
    # Later compiles do not wait that long again. If this one did, the test would time out.
    assert cc.bare(command, project, KERNCACHE_TIMEOUT="1h").returncode == 0
    cc.daemon.thaw()
    assert cc.outcome(COMPILE, project) == "stored"
    cc.daemon.kill()
    (project / "main.o").unlink()
    assert (cc.bare(command, project).stderr, result_of(project)) == ("", 11)


def test_a_value_that_is_not_the_wrappers_is_replaced(cc, project):
    cc.outcome(COMPILE, project)
    client = cc.daemon.client()
    (key,) = client.list_keys()
    for value in b"\xff" * 100, b"":
        client.put(key, {"variant": value})
        assert [cc.outcome(COMPILE, project) for _ in range(2)] == ["stored", "hit"]


def test_a_run_counts_its_compiles_and_refresh_replaces_them(cc, project):
    cc.outcome(COMPILE, project)
    twice = ["sh", "-c", '"$@" && "$@"', "sh", *WRAPPER, *COMPILE.split()]
    for options in ["--label", "warm"], ["--label", "fresh", "--refresh"]:
        assert cc.bare([WRAPPER[0], "run", *options, "--", *twice], project).returncode == 0
    runs = json.loads(cc.daemon.cli("runs", "--json").stdout)["runs"]
    counts = {run["label"]: (int(run["hits"]), int(run["misses"])) for run in runs}
    assert counts == {"warm": (2, 0), "fresh": (1, 1)}
    assert cc.counters()["puts"] == 2
    assert "main.cpp/" in cc.daemon.cli("ls", "--label", "warm", "--kind", "cc").stdout


def test_a_variant_in_a_namespace_that_is_read_first_hides_no_other(
    start_daemon, project, tmp_path
):
    cc = Compilers(start_daemon(config='[namespaces.team]\nwriters = ["*"]\n'), tmp_path)
    assert cc.outcome(COMPILE, project, KERNCACHE_NAMESPACE="team") == "stored"
    assert cc.outcome(COMPILE, project, KERNCACHE_READ_NAMESPACES="team") == "hit"
    write(project, {"include/value.h": "#define VALUE 2\n"})
    for outcome in "stored", "hit":
        assert cc.outcome(COMPILE, project, KERNCACHE_READ_NAMESPACES="team") == outcome


def test_objects_travel_through_the_bucket(start_daemon, store, project, tmp_path):
    bucket = store.new_bucket()
    first, second = (
        Compilers(start_daemon(**node_options(tmp_path, store.endpoint, bucket)), tmp_path)
        for _ in range(2)
    )
    assert first.outcome(COMPILE, project, KERNCACHE_NAMESPACE="team") == "stored"
    wait_until(lambda: first.counters()["remote_uploads"], "the upload")
    (project / "main.o").unlink()
    assert second.outcome(COMPILE, project, KERNCACHE_NAMESPACE="team") == "hit"
    assert result_of(project) == 11


def test_ccache_under_a_compilers_name_is_left_alone(cc, project, tmp_path):
    need("ccache")
    (tmp_path / "g++").symlink_to(shutil.which("ccache"))
    command = f"{tmp_path}/{COMPILE}"
    assert cc.outcome(command, project, CCACHE_DIR=tmp_path / "ccache") == "bypassed"
    assert reasons(cc.daemon)[0]["reason"] == "ccache stands in for the compiler"
