"""The commands that reach the bucket, against a real S3 store."""

import json

from kerncache import Key
from support.bucket import node_options
from support.daemon import wait_until


def bucket_verdict(node):
    report = json.loads(node.cli("doctor", "--json", "--python", "absent", check=False).stdout)
    return {check["check"]: check["verdict"] for check in report["checks"]}["bucket"]


def test_an_admin_fills_inspects_and_cleans_through_the_bucket(start_daemon, store, tmp_path):
    options = node_options(tmp_path, store.endpoint, store.new_bucket())
    first, second = start_daemon(**options), start_daemon(**options)
    for name in ("a", "b"):
        first.client(namespace="team").put(Key(name), b"value")
    wait_until(lambda: first.counters()["remote_uploads"] == 2, "the uploads")
    assert "2 uploaded" in first.cli("stats").stdout

    assert second.cli("prefetch").stdout == "Fetched 2 entries (10 B); 0 already here.\n"
    second.cli("rm", "--all", "--prefix", "a", "--namespace", "team", "--remote")
    assert second.cli("prefetch").stdout == "Fetched 0 entries (0 B); 1 already here.\n"
    assert second.client(namespace="team").get(Key("a")) is None
    for command in ("status", "why"):
        assert "s3://bucket-0/caches/a" in second.cli(command).stdout

    assert bucket_verdict(second) == "ok"
    store.kill()
    assert bucket_verdict(second) == "warning"


def test_a_daemon_without_a_bucket_says_so_and_removes_nothing(daemon, put, names):
    put("name")
    for command in (
        ["prefetch"],
        ["gc", "--remote"],
        ["gc", "--remote", "--all-namespaces"],
        ["rm", "--all", "--remote"],
    ):
        result = daemon.cli(*command, check=False)
        assert result.returncode == 3
        assert "without --remote" in result.stderr
    assert names() == ["name"]
