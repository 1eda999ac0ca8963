"""What a build can see of a compile is the same with the wrapper as without it."""

import contextlib
import os
import pty
import random
import signal
import subprocess

import pytest
from support.account import Account
from support.compilers import WRAPPER, need, read_depfile, write
from support.daemon import wait_until


def gated_compiler(directory, phase):
    """A g++ whose calls with the flag `phase` log their pid, and wait for a file named for that."""
    script = f"""#!/bin/sh
case " $* " in *" {phase} "*)
  echo $$ >> log
  until [ -e go-$$ ]; do sleep 0.05; done
esac
exec g++ "$@"
"""
    write(directory, {"gated/g++": script, "log": ""})
    (directory / "gated/g++").chmod(0o755)
    return lambda: (directory / "log").read_text().split()


@pytest.fixture
def start(cc, tmp_path):
    """Starts the wrapper on the gated compiler, and kills what is left at the end."""

    def popen(*args, **variables):
        command = [*WRAPPER, "gated/g++", "-c", "a.cpp", *args]
        environment = cc.environment(**variables)
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=errors))
        return started[-1]

    started = []
    with open(tmp_path / "errors", "w") as errors:
        yield popen
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    ("text", "status", "is_one_user"),
    [("auto built = __DATE__;", 0, True), ("int x = y;", 1, True), ("int x = y;", 1, False)],
)
def test_compiles_that_store_nothing_do_not_take_turns(
    cc, start, tmp_path, text, status, is_one_user
):
    pids = gated_compiler(write(tmp_path, {"a.cpp": text}), "-c")
    places = [tmp_path / ("memos" if is_one_user else str(number)) for number in range(4)]
    builds = [start("-o", f"{n}.o", XDG_RUNTIME_DIR=place) for n, place in enumerate(places)]
    wait_until(lambda: cc.counters()["lease_waits"] == 3 and pids(), "three to wait")
    (tmp_path / f"go-{pids()[0]}").touch()
    if not is_one_user:  # They cannot know that the first was not merely killed.
        wait_until(lambda: len(pids()) == 2, "the second compile")
        (tmp_path / f"go-{pids()[1]}").touch()
    wait_until(lambda: len(pids()) == 4, "the rest to compile at once")
    for pid in pids():
        (tmp_path / f"go-{pid}").touch()
    assert [build.wait(120) for build in builds] == [status] * 4


@pytest.mark.parametrize("phase", ["-E", "-c"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_wrapper_and_the_compiler(start, tmp_path, phase, number):
    pids = gated_compiler(write(tmp_path, {"a.cpp": "int x;"}), phase)
    build = start()
    (pid,) = wait_until(pids, "the compiler")
    build.send_signal(number)
    assert build.wait(120) == -number
    wait_until(lambda: not os.path.exists(f"/proc/{pid}/exe"), "the compiler to end")
    assert not (tmp_path / "a.o").exists() and (tmp_path / "errors").read_text() == ""


def on_terminal(cc, command, directory):
    ours, theirs = pty.openpty()
    environment = cc.environment(TERM="xterm")
    environment.pop("GCC_COLORS", None)
    with subprocess.Popen(command, cwd=directory, env=environment, stderr=theirs):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while piece := terminal.read(4096):
                shown += piece
    return shown


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_messages_have_colours_on_a_terminal_and_only_there(cc, tmp_path, compiler):
    need(compiler)
    write(tmp_path, {"a.cpp": '#warning "more than a terminal holds"\n' * 500})
    command = [compiler, "-c", "a.cpp"]
    coloured, plain = on_terminal(cc, command, tmp_path), cc.bare(command, tmp_path).stderr
    assert b"\x1b[" in coloured
    for _ in range(2):
        assert on_terminal(cc, [*WRAPPER, *command], tmp_path) == coloured
        assert cc.run(command, tmp_path).stderr == plain
    assert cc.counters()["puts"] == 2


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("ending", ["int x = y;", '#include "absent.h"', "auto x = __DATE__;"])
def test_a_compile_that_stores_nothing_leaves_the_compilers_depfile(cc, tmp_path, compiler, ending):
    need(compiler)
    write(tmp_path, {"a.cpp": f'#include <stddef.h>\n#include "a.h"\n{ending}\n', "a.h": ""})
    depfile, left = tmp_path / "a.d", []
    for launcher in [], WRAPPER:
        depfile.write_text("old: a.cpp\n")
        cc.bare([*launcher, compiler, "-MMD", "-c", "a.cpp"], tmp_path)
        left.append(depfile.exists() and read_depfile(depfile))
    assert left[0] == left[1]


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("flags", ["-MD", "-MMD -MP -MT other"])
def test_a_depfile_is_the_compilers_byte_for_byte(cc, tmp_path, compiler, flags):
    need(compiler)
    sizes = random.Random(0).choices(range(1, 40), k=100)
    headers = {f"{'h' * size}{number}": "" for number, size in enumerate(sizes)}
    source = "".join(f'#include "{name}"\n' for name in headers) + "#include <stddef.h>\n"
    write(tmp_path, headers | {"a.cpp": source})
    command = [compiler, *flags.split(), "-c", "./a.cpp"]
    cc.bare(command, tmp_path)
    expected = (tmp_path / "a.d").read_text()
    for outcome in "stored", "hit":
        assert (cc.outcome(command, tmp_path), (tmp_path / "a.d").read_text()) == (
            outcome,
            expected,
        )


def test_it_says_nothing_of_a_daemon_that_cannot_start_or_of_a_bad_setting():
    with Account() as account:
        write(account.home, {"a.cpp": "int x;"})
        account.cli("start")
        account.cli("stop")
        (account.data_dir / "FORMAT").write_text("kerncache 999\n")
        assert account.cli("cc", "g++", "-c", "a.cpp", KERNCACHE_TIMEOUT="soon").stderr == ""
        assert account.cli("cc", "./a.cpp", check=False).returncode == 126
