"""A daemon of another release: the user's own is replaced once idle, and a service is not."""

import json
import re
import shutil
import sys

import pytest
from kerncache import __version__
from server.tuner.conftest import ScriptedDaemon
from support.account import Account
from support.calls import connect, redis_client
from support.compilers import need
from support.daemon import BIN_DIR, wait_until
from support.versions import NEWER, OLDER, TOO_OLD, install_release

# Uses the cache as a plug-in does, twice.
JOB = """
import kerncache, pathlib
kerncache.enable()
for name in "ab":
    with kerncache.snapshot(name, name):
        pathlib.Path(name).mkdir(exist_ok=True)
        pathlib.Path(name, "file").touch()
print("done")
"""
PYTHON = [sys.executable, "-c", JOB]
RUN = [BIN_DIR / "kerncache", "run", "--", *PYTHON]


@pytest.fixture
def account():
    with Account() as made:
        yield made


def start_own(account, version, **variables):
    """Has that release start the account's daemon, stores one entry, and returns the process."""
    programs = install_release(account.root / "other", version)
    account.run(programs / "kerncache", "start", check=False, **variables)
    with redis_client(account.runtime_dir / "redis.sock") as redis:
        redis.set("kept", "value")
        assert redis.info()["kerncache_version"] == version
    return account.daemon_pid()


def ask(account, command):
    return json.loads(account.cli(command, "--json").stdout)


def names(account):
    return sorted(entry["key"]["name"] for entry in ask(account, "ls")["entries"])


def complaints(result):
    return [line for line in result.stderr.splitlines() if not re.match(r"kerncache: \d", line)]


@pytest.mark.parametrize("version", [OLDER, NEWER])
@pytest.mark.parametrize("job", [RUN, PYTHON], ids=["run", "enable"])
def test_a_job_replaces_an_idle_daemon_and_loses_no_entry(account, version, job):
    start_own(account, version)
    assert complaints(account.run(*job)) == []
    assert ask(account, "status")["version"] == __version__
    assert names(account) == ["a", "b", "kept"]


def test_eight_jobs_at_once_replace_it_once(account):
    start_own(account, OLDER)
    jobs = [account.start(BIN_DIR / "kerncache", "run", "--", "true") for _ in range(8)]
    assert [job.communicate(timeout=120) for job in jobs] == [("", "")] * 8
    log = (account.data_dir / "kerncached.log").read_text()
    assert re.findall(r"kerncached (\S+) serves", log) == [OLDER, __version__]


def test_the_replacement_keeps_the_settings(account):
    start_own(account, OLDER, KERNCACHED_MAX_SIZE="300G")
    assert int(ask(account, "stats")["max_size"]) == 300 << 30
    assert ask(account, "status")["version"] == __version__


@pytest.mark.parametrize("job", [RUN, PYTHON], ids=["run", "enable"])
@pytest.mark.parametrize("socket", ["grpc.sock", "redis.sock"])
def test_an_old_daemon_stays_while_it_has_a_client_and_a_new_job_runs_uncached(
    account, job, socket
):
    old = start_own(account, OLDER)
    with connect(account.runtime_dir / socket):
        result = account.run(*job)
        assert account.daemon_pid() == old
    assert result.stdout == "done\n"
    [message] = complaints(result)
    assert re.search(TOO_OLD, message)
    assert names(account) == ["kept"]
    assert account.daemon_pid() != old


def test_a_newer_daemon_serves_while_it_has_a_client(account):
    newer = start_own(account, NEWER)
    with connect(account.runtime_dir / "grpc.sock"):
        assert complaints(account.run(*RUN)) == []
        assert names(account) == ["a", "b", "kept"]
        assert account.daemon_pid() == newer


def test_a_daemon_stays_while_it_tunes(account):
    need("protoc")
    with ScriptedDaemon(hold=True) as scripted:
        programs = install_release(account.root / "other", NEWER)
        for worker in ("kerncache-gpu", "kerncache-nvrtc"):
            shutil.copy(scripted.root / worker, programs)
        account.run(programs / "kerncache", "start", KERNCACHED_GPUS="all")
        account.run(programs / "kerncache", "tune", "512x512x512", "--no-wait")
        account.cli("start")
        assert ask(account, "status")["version"] == NEWER
        account.run(programs / "kerncache", "jobs", "--cancel", "1")
        scripted.script(hold=False)
        account.cli("start")
        assert ask(account, "status")["version"] == __version__


def test_another_installation_of_this_release_is_left_alone(account):
    same = start_own(account, __version__)
    assert names(account) == ["kept"]
    assert account.daemon_pid() == same


def test_a_daemon_that_was_started_by_hand_is_left_alone(account):
    programs = install_release(account.root / "other", OLDER)
    with account.start(programs / "kerncached") as daemon:
        try:
            wait_until(account.daemon_pid, "the daemon")
            [message] = complaints(account.run(*RUN))
            assert re.search(TOO_OLD, message)
            assert account.daemon_pid() == daemon.pid
        finally:
            daemon.kill()


@pytest.fixture
def old_service(start_daemon, tmp_path):
    return start_daemon(bin_dir=install_release(tmp_path / "other", OLDER))


@pytest.mark.parametrize("command", ["status", "ls", "start", "rm --label job", "get a -o a"])
def test_a_command_says_what_to_do_about_an_old_service(old_service, command):
    result = old_service.cli(*command.split(), check=False)
    assert (result.returncode, result.stdout) == (3, "")
    [message] = result.stderr.splitlines()
    assert re.search(TOO_OLD, message)
    assert old_service.process.poll() is None


def test_a_job_says_it_once(old_service):
    result = old_service.cli("run", "--", *PYTHON)
    [message] = complaints(result)
    assert re.search(TOO_OLD, message) and result.stdout == "done\n"


def test_a_build_says_it_once(old_service, tmp_path):
    need("g++")
    (tmp_path / "a.cc").write_text("int a;")
    script = f"for o in a.o b.o; do {BIN_DIR}/kerncache cc g++ -c a.cc -o $o || exit; done"
    environment = old_service.environment(XDG_RUNTIME_DIR=str(tmp_path))
    [message] = old_service.cli(
        "run", "--", "sh", "-c", script, env=environment
    ).stderr.splitlines()
    assert re.search(TOO_OLD, message)
    assert (tmp_path / "a.o").exists() and (tmp_path / "b.o").exists()
