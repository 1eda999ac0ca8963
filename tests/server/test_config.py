"""Flags, variables and the configuration file."""

import re
import signal
import subprocess

import pytest
from kerncache.v1 import admin_pb2
from support import calls
from support.daemon import BIN_DIR, REPOSITORY, wait_until


@pytest.fixture
def check(tmp_path):
    def run(text, *args, **variables):
        path = tmp_path / "k.toml"
        path.write_bytes(text.encode())
        command = [BIN_DIR / "kerncached", "--config", path, "--check-config", *args]
        return subprocess.run(command, capture_output=True, text=True, env=variables, cwd=tmp_path)

    return run


def settings(result):
    assert result.returncode == 0, result.stderr
    rows = re.findall(r'^(\S+) += "(.*)" +# (.*)$', result.stdout, re.MULTILINE)
    return {key: (value, origin.rsplit("/")[-1]) for key, value, origin in rows}


def test_flags_come_before_variables_before_the_file(check):
    text = 'max_size = "1G"\nmemory_size = "1G"\ngpus = [0, 2]\ns3.secret_access_key = "hush"'
    variables = {"KERNCACHED_MAX_SIZE": "2G", "KERNCACHED_MEMORY_SIZE": "2G"}
    result = check(text, "--max-size", "3G", **variables)
    assert [settings(result)[key] for key in ("max_size", "memory_size", "gpus", "listen")] == [
        ("3G", "--max-size"),
        ("2G", "KERNCACHED_MEMORY_SIZE"),
        ("0,2", "k.toml:3"),
        ("", "default"),
    ]
    assert "hush" not in result.stdout


@pytest.mark.parametrize(
    "text",
    [
        'max_size = "50 GiB"\n[limits]\ncalls = 7\n',
        '\ufeffmax_size = "50 GiB"\r\n\r\n[limits]\r\ncalls = "7"',
        "# Our cache\n\n  Max-Size='50 GiB '  # a comment\n[Limits]\n\tCALLS = 7\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(check, text):
    read = settings(check(text))
    assert (read["max_size"][0], read["limits.calls"][0]) == ("50 GiB", "7")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\nmax_sise = "1G"', "k.toml:2: unknown key 'max_sise'; did you mean 'max_size'?"),
        ('[limits]\nmax_size = "1G"', "max_size belongs above the first [table]"),
        ("calls = 5", "calls belongs under [limits]"),
        ("max_size = 50G", 'max_size = "50G"'),
        ('max_size = "lots"', "k.toml:1: max_size: 'lots' is not a size"),
        ("max_size = 50", "a number without a unit means bytes"),
        ('max_size = "1G"\nMAX_SIZE = "2G"', "max_size is set twice"),
        ("redis_max_wait = 30", "is not a duration"),
        ('gpus = "0,0"', "different GPUs"),
        ("limits = 3", "must be a table"),
        (
            '[namespaces.ci]\nreader = "*"',
            "k.toml:2: unknown key 'reader'; did you mean 'readers'?",
        ),
        ('[namespaces.ci]\nwriters = ["no-such-user"]', "'no-such-user' does not exist"),
        ("[namespaces.root]", "a user's private namespace"),
        ('admins = "*"', "admins cannot be *"),
        ('tokens.ci = "a-secret-in-the-wrong-place"', "the absolute path of a file"),
        ('listen = "7433"', "is not HOST:PORT"),
        ('listen = "127.0.0.1:7433"', "without TLS"),
        ('redis_listen = "127.0.0.1:7433"', "--insecure-tcp"),
        ('remote = "bucket"', "is not s3://BUCKET/PREFIX"),
        ('remote = "s3://bucket"', "s3.cluster_secret_file"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_fix(check, text, message):
    result = check(text)
    assert result.returncode == 2 and message in result.stderr
    assert "a-secret" not in result.stderr


def test_secrets_must_be_private_and_long(check, tmp_path):
    path = calls.write_secret(tmp_path / "secret", "short")
    assert "under 16 characters" in check(f'tokens.ci = "{path}"').stderr
    path.chmod(0o644)
    assert "chmod o-r" in check(f'tokens.ci = "{path}"').stderr


def test_a_redis_password_needs_every_reader_to_be_a_writer(check, tmp_path):
    path = calls.write_secret(tmp_path / "secret", "0123456789abcdef")
    text = f'[namespaces.team]\nredis_password_file = "{path}"\nreaders = ["root"]\n'
    assert "must be listed among its writers" in check(text).stderr
    assert check(text + 'writers = ["root"]').returncode == 0


def test_the_sample_file_is_sound_and_shows_every_setting(check):
    sample = (REPOSITORY / "deploy/kerncached.toml").read_text()
    for key in settings(check(sample)):
        assert re.search(rf"^#? ?{key.split('.')[-1]} = ", sample, re.MULTILINE), key


def test_a_reload_applies_limits_and_a_failed_one_keeps_them(start_daemon):
    daemon = start_daemon(config='max_size = "8M"')
    cache = daemon.stub("Cache")

    def reload(text, logged):
        daemon.config_file.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: logged in daemon.log, "the reload")
        return daemon.stub("Admin").GetStats(admin_pb2.GetStatsRequest()).max_size

    for number in range(100):
        calls.put(cache, f"{number:02}", bytes([number]) * 1000)
    assert reload('max_size = "huge"', "keeping the old configuration") == 8 << 20
    assert reload('max_size = "64K"\nmemory_size = "1M"', "reloaded") == 64 << 10
    assert "memory_size takes effect only after a restart" in daemon.log
    wait_until(lambda: "00" not in calls.names(cache), "eviction")
    assert "99" in calls.names(cache)
