"""What works without a daemon: help, bad usage, `run` and completion."""

import os
import re
import signal
import subprocess
import sys
import time
import venv

import pytest
from support.daemon import BIN_DIR, REPOSITORY


def commands(alone):
    return re.findall(r"^  ([a-z]+)  ", alone("--help").stdout, re.MULTILINE)


def test_every_command_has_help_and_is_in_the_manual(alone):
    manual = (REPOSITORY / "docs/cli.md").read_text()
    assert {"status", "put", "get", "ls", "show", "rm", "stats", "run"} < set(commands(alone))
    for command in commands(alone):
        result = alone(command, "--help")
        assert result.returncode == 0
        assert f"Usage: kerncache {command}" in result.stdout
        assert f"`{command}" in manual


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "--help"),
        (["stauts"], "no command 'stauts'"),
        (["status", "--bogus"], "--bogus"),
        (["get", "name"], "--output"),
        (["get", "name", "-o", ""], "empty"),
        (["get", "name", "-o", "-", "--json"], "standard output"),
        (["put", "name", "absent"], "'absent': No such file"),
        (["put", "name", ".", "--rank", "-1"], "'-1' is not a whole number"),
        (["put", "name", ".", "--rank", "4294967296"], "--rank"),
        (["put", "name", ".", "--lifetime", "7"], "'7' is not a duration"),
        (["put", "name", ".", "--field", "x"], "NAME=VALUE"),
        (["put", b"\xff", "."], "not UTF-8"),
        (["du", "--by", "colour"], "'colour' is not one of"),
        (["rm", "--kind", "blob"], "--all"),
        (["rm", "name", "--all"], "cannot go with a NAME"),
        (["top", "--interval", "0"], "at least"),
        (["run", "--skip-tracing=maybe", "true"], "'maybe' is not check"),
        (["run"], "name a command"),
        (["status", "--endpoint", "/a/path"], "unix:DIR/grpc.sock or HOST:PORT"),
        (["status", "--endpoint", "unix:/" + "x" * 200], "limit of 107 bytes"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(alone, args, cause):
    result = alone(*args)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_bad_variable_is_named(alone):
    result = alone("status", env=os.environ | {"KERNCACHE_TIMEOUT": "soon"})
    assert result.returncode == 2
    assert "KERNCACHE_TIMEOUT: 'soon' is not a duration" in result.stderr


@pytest.mark.parametrize("separator", [["--"], []])
def test_run_passes_on_arguments_unchanged(alone, separator):
    words = ["--json", "--help", "[a,b]", "", "--", "two words", "status"]
    result = alone("run", *separator, "printf", "%s|", *words)
    assert result.stdout.split("|")[:-1] == words


def test_run_switches_the_cache_on_and_passes_on_the_exit_status(alone, tmp_path):
    script = 'echo "$KERNCACHE_ENABLE $KERNCACHE_ENDPOINT"; exit 42'
    result = alone("run", "--endpoint", "unix:run/grpc.sock", "--", "sh", "-c", script)
    assert (result.returncode, result.stdout) == (42, f"1 unix:{tmp_path}/run/grpc.sock\n")
    assert alone("run", "--", "sh", "-c", "kill $$").returncode == -signal.SIGTERM


def test_run_says_when_the_commands_python_lacks_the_package(alone, tmp_path):
    venv.create(tmp_path / "bare")
    python = tmp_path / "bare/bin/python"
    (script := tmp_path / "launcher").write_text(f"#!{python}\n")
    script.chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for command in ([python, "-c", ""], ["nice", "-n", "1", python, "-c", ""], [script]):
        result = alone("run", "--", *command, env=environment)
        assert result.returncode == 0
        assert f"{python} lacks the kerncache package" in result.stderr
    assert alone("run", "--", sys.executable, "-c", "").stderr == ""


@pytest.mark.parametrize(
    ("option", "value"), [("--skip-tracing", "1"), ("--skip-tracing=check", "check")]
)
def test_run_passes_on_how_to_skip_tracing(alone, option, value):
    assert alone("run", option, "printenv", "KERNCACHE_SKIP_TRACING").stdout == f"{value}\n"


def test_run_passes_on_a_check(alone):
    assert alone("run", "--check", "printenv", "KERNCACHE_CHECK").stdout == "1\n"


def test_a_refresh_is_dated_once(alone):
    def seen(*options, **variables):
        script = 'echo "$KERNCACHE_REFRESH,$KERNCACHE_REFRESH_SINCE"'
        variables = {f"KERNCACHE_{name.upper()}": value for name, value in variables.items()}
        result = alone("run", *options, "--", "sh", "-c", script, env=os.environ | variables)
        return result.stdout.strip().split(",")

    assert seen() == ["", ""]
    assert seen(refresh="0") == ["0", ""]
    assert seen(refresh="1", refresh_since="5.5") == ["1", "5.5"]
    before = time.time()
    for refresh, since in (seen("--refresh", refresh_since="5.5"), seen(refresh="1")):
        assert refresh == "1"
        assert before <= float(since) <= time.time()


@pytest.mark.parametrize(
    ("variable", "value"),
    [("KERNCACHE_TIMEOUT", "soon"), ("KERNCACHE_TIMEOUT", "0"), ("KERNCACHE_ENDPOINT", "/a/path")],
)
def test_run_warns_of_a_bad_variable_and_keeps_it_from_the_command(alone, variable, value):
    environment = os.environ | {variable: value}
    result = alone("run", "--endpoint", "unix:/a/grpc.sock", "--", "env", env=environment)
    assert result.returncode == 0
    assert f"{variable}={value}" not in result.stdout.splitlines()
    [warning] = result.stderr.splitlines()
    assert variable in warning


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sta", {"start", "status", "stats"}),
        ("--json sn", {"snapshot"}),
        ("snapshot ''", {"save", "restore"}),
        ("snapshot restore --re", {"--replace"}),
        ("get status --o", {"--output", "--or-shared"}),
        ("run --r", {"--refresh", "--require-warm"}),
        ("put name ''", set()),
        ("run -- python --e", set()),
    ],
)
def test_bash_completion(typed, offered):
    script = f"""
        source <({BIN_DIR}/kerncache completion bash)
        COMP_WORDS=(kerncache {typed})
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _kerncache
        echo "${{COMPREPLY[@]}}"
    """
    assert set(subprocess.check_output(["bash", "-c", script], text=True).split()) == offered
