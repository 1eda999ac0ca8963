"""The daemon that is started for a user who has none, and where it keeps its data."""

import contextlib
import json
import os
import secrets
import shutil
import sys
from pathlib import Path

import pytest
from kerncache import Key
from support.account import Account
from support.daemon import BIN_DIR, wait_until

PUT = "import kerncache as k; k.enable(); k.Client().put(k.Key('name'), b'value')"


@pytest.fixture
def account():
    with Account() as made:
        yield made


@pytest.fixture
def host(account):
    """Returns a new host name, which the account's processes take for theirs."""
    if not (shim := BIN_DIR / "libother_host.so").exists():
        pytest.skip("needs the tests' programs")
    name = f"test-{secrets.token_hex(4)}"
    account.variables |= {"LD_PRELOAD": str(shim), "FAKE_HOST": name}
    yield name
    account.cli("stop")
    shutil.rmtree(f"/var/tmp/kerncache-{os.geteuid()}/data-{name}", ignore_errors=True)


def stored(account, **variables):
    account.cli("start", **variables)
    listing = json.loads(account.cli("ls", "--json", **variables).stdout)
    return [entry["key"]["name"] for entry in listing["entries"]]


def data_dir(account):
    """The daemon writes its log there."""
    return Path(os.readlink(f"/proc/{account.daemon_pid()}/fd/2")).parent


def make_old_data_dir(account, start_daemon):
    old = start_daemon()
    old.client().put(Key("old"), b"value")
    old.stop()
    return shutil.copytree(old.data_dir, account.home / ".cache/kerncache/data")


def test_eight_jobs_at_once_get_one_daemon(account):
    code = "import kerncache as k, os; k.enable(); k.Client().put(k.Key(str(os.getpid())), b'')"
    job = [sys.executable, "-c", code]
    through_run = [BIN_DIR / "kerncache", "run", "--", *job]
    jobs = [account.start(*command) for command in [job, through_run] * 4]
    # These return only when nothing holds the pipes.
    assert [each.communicate(timeout=120) for each in jobs] == [("", "")] * 8
    assert sorted(stored(account)) == sorted(str(each.pid) for each in jobs)
    log = (account.data_dir / "kerncached.log").read_text()
    assert log.count(" serves ") == 1
    assert "in use" not in log


def test_it_holds_nothing_of_the_job(account):
    account.run("sh", "-c", "exec 7>held; kerncache run -- true")
    process = Path(f"/proc/{account.daemon_pid()}")
    held = {os.readlink(process / "cwd")}
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It is still closing the job's connections.
            held.add(os.readlink(descriptor))
    assert str(account.data_dir / "kerncached.log") in held
    assert not held & {str(account.home), f"{account.home}/held"}
    assert os.getsid(account.daemon_pid()) != os.getsid(0)
    assert "libcuda" not in (process / "maps").read_text()


def test_stop_ends_it_and_keeps_what_it_stored(account):
    assert account.cli("stop").stderr == "You have no daemon running.\n"
    account.python(PUT)
    account.cli("stop")
    assert account.daemon_pid() is None
    # A command starts the daemon again.
    assert "name" in account.cli("ls").stdout


def test_it_ends_when_idle(account):
    account.cli("start", KERNCACHED_IDLE_TIMEOUT="1s")
    log = account.data_dir / "kerncached.log"
    wait_until(lambda: "no client for 1" in log.read_text(), "the daemon to end")
    wait_until(lambda: account.daemon_pid() is None, "its sockets to close")


def test_a_worker_starts_it_again_after_a_kill(account):
    code = f"{PUT}; c = k.Client(); c.get(k.Key('name')); input('ready\\n')"
    code += "; print(c.get(k.Key('name')))"
    with account.start(BIN_DIR / "kerncache", "run", "--", sys.executable, "-c", code) as job:
        assert job.stdout.readline() == "ready\n"
        first = account.daemon_pid()
        account.kill_daemon()
        wait_until(lambda: account.daemon_pid() is None, "the daemon to die")
        assert job.communicate("\n", timeout=120) == ("b'value'\n", "")
    assert account.daemon_pid() not in (None, first)


@pytest.mark.parametrize("way", ["variable", "flag", "enable"])
def test_nothing_is_started_for_a_user_who_names_an_endpoint(account, way):
    endpoint = f"unix:{account.runtime_dir}/grpc.sock"
    job = [sys.executable, "-c", "import kerncache as k; k.enable(); k.Client().get(k.Key('a'))"]
    if way == "flag":
        result = account.cli("run", "--endpoint", endpoint, "--", *job, check=False)
    else:
        prefix = [BIN_DIR / "kerncache", "run", "--"] if way == "variable" else []
        result = account.run(*prefix, *job, check=False, KERNCACHE_ENDPOINT=endpoint)
    assert "cannot reach a daemon" in result.stderr
    assert not account.data_dir.exists()


def test_a_job_is_told_the_endpoint_once_and_may_name_another(account):
    variables = account.cli("run", "--", "env").stdout.splitlines()
    endpoint = f"unix:{account.runtime_dir}/grpc.sock"
    assert [line for line in variables if endpoint in line] == [f"KERNCACHE_ENDPOINT={endpoint}"]
    renamed = ["run", "--", "env", f"KERNCACHE_ENDPOINT=unix:{account.root}/absent/grpc.sock"]
    for job in (["kerncache", "ls"], [sys.executable, "-c", PUT]):
        assert "cannot reach a daemon" in account.cli(*renamed, *job, check=False).stderr


def test_a_daemon_that_cannot_start_says_why_and_the_job_runs(account):
    result = account.cli("run", "--", "echo", "ran", KERNCACHED_MAX_SIZE="lots")
    assert result.stdout == "ran\n"
    assert "did not start" in result.stderr
    assert "lots" in result.stderr


def test_a_job_with_another_runtime_directory_shares_it(account):
    account.python(PUT)
    assert stored(account, XDG_RUNTIME_DIR=account.root / "batch") == ["name"]
    assert (account.data_dir / "kerncached.log").read_text().count(" serves ") == 1


def test_an_archive_is_preloaded_once(account, daemon, tmp_path):
    daemon.client(namespace="builder").put(Key("baked"), b"value")
    daemon.cli("export", archive := tmp_path / "cache.tar.zst")
    account.variables["KERNCACHE_PRELOAD"] = str(archive)
    assert account.cli("run", "--", "kerncache", "get", "baked", "-o", "-").stdout == "value"
    account.cli("rm", "baked")
    account.cli("stop")
    assert stored(account) == []


def test_hosts_that_share_a_home_do_not_share_data(account, host):
    account.python(PUT)
    assert data_dir(account) == account.home / f".cache/kerncache/data-{host}"
    account.cli("stop")
    assert stored(account, FAKE_HOST="another") == []


def test_an_existing_data_directory_is_still_used(account, start_daemon):
    old = make_old_data_dir(account, start_daemon)
    assert stored(account) == ["old"]
    assert data_dir(account) == old


def test_one_on_nfs_is_imported_once_to_a_local_disk(account, host, start_daemon):
    old = make_old_data_dir(account, start_daemon)
    before = {path: path.stat().st_mtime_ns for path in account.home.rglob("*")}
    account.variables["FAKE_NFS"] = str(account.home)
    assert stored(account) == ["old"]
    assert not data_dir(account).is_relative_to(account.home)
    account.cli("rm", "old")
    account.cli("stop")
    assert stored(account) == []
    assert old in before
    assert {path: path.stat().st_mtime_ns for path in account.home.rglob("*")} == before
