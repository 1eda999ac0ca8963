"""`kerncache run --share`, where each job may be the only one that its node ever sees."""

import os
import signal
import sys

import pytest
from support.account import Account
from support.daemon import BIN_DIR, wait_until
from support.network_fs import Mount

KERNCACHE = BIN_DIR / "kerncache"
PUT_MANY = """
import kerncache as k
k.enable()
client = k.Client()
for number in range(100):
    client.put(k.Key(str(number)), b"value")
"""


@pytest.fixture
def account():
    with Account() as made:
        made.variables["KERNCACHE_TIMEOUT"] = "2m"
        yield made


@pytest.fixture
def mount(tmp_path):
    with Mount(tmp_path, delay_us=10_000) as made:
        yield made


def count_on_new_node(directory):
    with Account() as other:
        other.cli("prefetch", KERNCACHE_SHARE=directory)
        return other.cli("ls").stdout.count("blob")


@pytest.mark.parametrize("way", ["run", "enable", "stop"])
def test_all_is_sent_before_the_node_goes(account, mount, tmp_path, way):
    if way == "run":
        done = account.cli("run", "--share", mount.path, "--", sys.executable, "-c", PUT_MANY)
    elif way == "enable":
        done = account.python(PUT_MANY, KERNCACHE_SHARE=mount.path)
    else:
        account.cli("start", KERNCACHE_SHARE=mount.path)
        account.python(PUT_MANY)
        done = account.cli("stop")
    if account.daemon_pid():
        account.kill_daemon()
    assert (done.stderr, count_on_new_node(tmp_path)) == ("", 100)


def test_a_job_on_a_frozen_mount_runs_and_is_told_what_is_left(account, mount):
    mount.control.frozen = 1
    job = "kerncache put a /etc/passwd > /dev/null 2>&1; exit 7"
    done = account.cli("run", "--share", mount.path, "--", "sh", "-c", job, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 7 and "not been sent" in line and "has not answered" in line
    assert "not been sent" in account.cli("stop").stderr


def test_a_daemon_that_does_not_share_yet_is_replaced(account):
    account.cli("run", "--", "kerncache", "put", "a", "/etc/passwd")
    job = "cd / && kerncache get a -o - && kerncache stop && kerncache put b /etc/passwd"
    account.cli("run", "--share", "relative", "--", "sh", "-c", job)
    assert count_on_new_node(account.home / "relative") == 2


def test_a_job_that_names_an_endpoint_is_told_that_it_shares_nothing(daemon, tmp_path):
    (line,) = daemon.cli("run", "--share", tmp_path / "shared", "--", "true").stderr.splitlines()
    assert "ignoring KERNCACHE_SHARE" in line


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL])
def test_a_signal_for_the_command_reaches_its_job(account, number):
    job = ["sh", "-c", "echo $$; exec sleep 600"]
    with account.start(KERNCACHE, "run", "--share", "shared", "--", *job) as process:
        pid = int(process.stdout.readline())
        process.send_signal(number)
        assert process.communicate(timeout=120) == ("", "") and process.returncode == -number
    wait_until(lambda: not os.path.exists(f"/proc/{pid}/exe"), "the job to end")


@pytest.mark.parametrize("share", [[], ["--share", "shared"]])
def test_run_exits_as_env_does(account, share):
    (account.home / "text").touch()
    done = [account.cli("run", *share, "--", name, check=False) for name in ("./absent", "./text")]
    assert [each.returncode for each in done] == [127, 126]
