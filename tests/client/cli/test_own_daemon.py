"""The daemon that is started for a user who has none, and where it keeps its data."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import sys
from pathlib import Path

import pytest
from kerncache import Error, Key
from support.account import Account
from support.daemon import BIN_DIR, wait_until
from support.sandbox import sandbox, showing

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
    return name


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


@pytest.mark.parametrize("name", ["data-local", "data-of-an-earlier-release"])
def test_a_container_with_a_new_host_name_finds_the_data(account, host, name):
    account.python(PUT)
    account.cli("stop")
    account.data_dir.rename(account.data_dir.with_name(name))
    assert stored(account, FAKE_HOST="another") == ["name"]


def test_hosts_do_not_share_data_on_an_unknown_file_system(account, host):
    account.variables["FAKE_UNKNOWN"] = str(account.home)
    account.python(PUT)
    assert data_dir(account) == account.home / f".cache/kerncache/data-{host}"


def in_container(account, script, *options):
    """Runs a script with a /tmp, a /var/tmp and processes of its own, and the account's home."""
    words = sandbox(*showing(BIN_DIR.parent), "--bind", account.home, account.home, *options)
    return account.run(*words, "sh", "-ec", script)


def test_a_job_with_a_private_tmp_reaches_it_and_is_told_of_other_settings(account):
    account.python(PUT)
    job = "kerncache run -- kerncache put second /etc/passwd"
    done = in_container(account, f"KERNCACHED_MAX_SIZE=7G {job}")
    assert "ignoring KERNCACHED_MAX_SIZE" in done.stderr
    assert stored(account) == ["name", "second"]


def test_a_runtime_path_too_long_for_a_socket_is_passed_over(account):
    script = f'kerncache run -- kerncache put a /etc/passwd; {sys.executable} -c "{PUT}"'
    script = f"export XDG_RUNTIME_DIR=/tmp/{'x' * 100}; {script}; kerncache ls"
    assert in_container(account, script).stdout.count("blob") == 2


def test_it_serves_at_every_start_on_a_disk_that_others_keep_full(account):
    script = """
        kerncache run -- kerncache put a /etc/passwd
        for _ in 1 2 3; do
            kerncache stop
            cat /dev/zero >> $HOME/other && exit 1
            kerncache run -- kerncache get a -o - | cmp - /etc/passwd
        done
    """
    in_container(account, script, "--size", 64 << 20, "--tmpfs", account.home)


def test_no_put_is_acknowledged_into_a_removed_directory(daemon, client):
    shutil.rmtree(daemon.data_dir)
    with pytest.raises(Error, match="was removed"):
        client.put(Key("lost"), b"value")


def test_the_job_after_a_removal_of_the_cache_starts_a_new_one(account):
    account.cli("run", "--", "kerncache", "put", "old", "/etc/passwd")
    shutil.rmtree(account.home / ".cache", ignore_errors=True)
    account.cli("run", "--", "kerncache", "put", "new", "/etc/passwd")
    account.cli("stop")
    assert stored(account) == ["new"]


@pytest.mark.parametrize("name", ["grpc.sock", "login.sock"])
def test_a_job_has_its_cache_after_a_socket_was_removed(account, name):
    account.cli("run", "--", "kerncache", "put", "old", "/etc/passwd")
    (account.runtime_dir / name).unlink()
    wait_until(lambda: "was removed" in (account.data_dir / "kerncached.log").read_text(), "it")
    assert account.python(PUT).stderr == ""
    assert stored(account) == ["name", "old"]


def budget(account):
    return int(json.loads(account.cli("stats", "--json").stdout)["max_size"]) >> 30


@pytest.mark.parametrize("job", [["kerncache", "run", "--", "true"], [sys.executable, "-c", PUT]])
def test_a_jobs_settings_replace_an_idle_daemon_and_a_busy_one_is_reported(account, job):
    account.cli("start")
    assert account.run(*job, KERNCACHED_MAX_SIZE="200G").stderr == ""
    assert budget(account) == 200
    with socket.socket(socket.AF_UNIX) as other_job:
        other_job.connect(str(account.runtime_dir / "grpc.sock"))
        (line,) = account.run(*job, KERNCACHED_MAX_SIZE="7G").stderr.splitlines()
    assert "ignoring KERNCACHED_MAX_SIZE" in line and budget(account) == 200


def test_a_command_wakes_it_with_the_settings_that_it_had(account):
    account.cli("start", KERNCACHED_MAX_SIZE="200G")
    account.cli("stop")
    assert budget(account) == 200


def test_it_keeps_neither_the_affinity_nor_the_niceness_of_its_first_job(account):
    first_cpu = min(os.sched_getaffinity(0))
    account.run("nice", "-n", 19, "taskset", "-c", first_cpu, "kerncache", "start")
    assert os.sched_getaffinity(account.daemon_pid()) >= os.sched_getaffinity(0)
    account.cli("start")  # Without privileges, only a new daemon can have a lower niceness.
    niceness = os.getpriority(os.PRIO_PROCESS, account.daemon_pid())
    assert niceness <= max(os.getpriority(os.PRIO_PROCESS, 0), 0)


def test_an_existing_data_directory_is_still_used(account, start_daemon):
    old = make_old_data_dir(account, start_daemon)
    assert stored(account) == ["old"]
    assert data_dir(account) == old


def test_one_on_nfs_is_imported_once_to_a_local_disk(account, host, start_daemon):
    old = make_old_data_dir(account, start_daemon)
    before = {path: path.stat().st_mtime_ns for path in account.home.rglob("*")}
    account.variables["FAKE_NFS"] = str(account.home)
    script = "kerncache start; kerncache rm old; kerncache stop; kerncache ls 2>&1"
    assert in_container(account, script).stdout.endswith("No entries.\n")
    assert old in before
    assert {path: path.stat().st_mtime_ns for path in account.home.rglob("*")} == before
