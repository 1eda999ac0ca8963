"""ls, du, show, stats, why, leases, top and doctor."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys

import pytest
from kerncache import Key
from kerncache.v1 import cache_pb2
from support.calls import get
from support.daemon import BIN_DIR


@pytest.fixture
def filled(put):
    put("graph", "--kind", "fx_graph", "--config-hash", "h1", "--rank", "0", value=bytes(2048))
    put("graph", "--kind", "fx_graph", "--config-hash", "h1", "--rank", "1", value=bytes(2048))
    put("kernel", "--kind", "triton", "--config-hash", "h2", "--cost", "90s", "--field", "gpu=H100")
    put("other", "--namespace", "team")


def rows(result):
    return [re.split(r"\s{2,}", line.strip()) for line in result.stdout.splitlines()]


def test_ls_filters(filled, names):
    assert names() == ["graph", "graph", "kernel", "other"]
    assert names("--kind", "triton") == names("--prefix", "ke") == ["kernel"]
    assert names("--config-hash", "h1") == ["graph", "graph"]
    assert names("--config-hash", "") == names("--namespace", "team") == ["other"]
    assert names("--rank", "0") == ["graph"]
    assert names("--rank", "shared") == ["kernel", "other"]
    assert names("--unused-for", "1h") == []


def test_tables_stay_aligned_and_hold_no_control_characters(daemon, put):
    put("red\x1b[31m\nline", "--config-hash", "ascii")
    put("second", "--config-hash", "größe")
    heading, *lines = daemon.cli("ls").stdout.splitlines()
    assert [line[heading.index("NAME", 1) :] for line in lines] == [r"red\x1b[31m\nline", "second"]
    assert "\x1b" not in daemon.cli("show", "red\x1b[31m\nline").stdout


def test_du_groups(daemon, filled, ask):
    groups = ask("du", "--by", "kind,rank", "--config-hash", "h1")["groups"]
    assert sorted((group["labels"], group["total"]["size"]) for group in groups) == [
        (["fx_graph", "0"], "2048"),
        (["fx_graph", "1"], "2048"),
    ]
    table = rows(daemon.cli("du", "--by", "config-hash,age"))
    shown = [[row[0], *row[3:]] for row in table]
    assert ["4.0 KiB", "2", "h1", "hour", "-", "-"] in shown
    assert ["5 B", "1", "h2", "hour", "-", "H100"] in shown
    assert table[-1][3:] == ["4", "(total)"]


def test_show_needs_only_enough_of_the_key(daemon, filled, ask):
    shown = rows(daemon.cli("show", "kernel"))
    assert ["Cost", "1.5 min"] in shown
    assert ["gpu", "H100"] in shown
    assert ask("show", "graph", "--rank", "1")["key"]["rank"] == 1
    assert daemon.cli("show", "gra", check=False).returncode == 1

    ambiguous = daemon.cli("show", "graph", check=False)
    assert ambiguous.returncode == 2
    assert "config h1, rank 1" in ambiguous.stderr


def test_stats_adds_up_hits_and_time_saved(daemon, client, filled):
    for name in ("kernel", "kernel", "kernel", "absent"):
        client.get(Key(name, kind="triton", config_hash="h2"))
    table = rows(daemon.cli("stats"))
    assert ["triton", "3", "1", "75.0%", "1", "0", "4.5 min"] in table
    assert ["(total)", "3", "1", "75.0%", "4", "0", "4.5 min"] in table


def test_a_rejected_value_is_shown_as_a_miss_with_its_reason(daemon, filled, ask):
    cache = daemon.stub("Cache")
    key = cache_pb2.Key(name="kernel", kind="triton", config_hash="h2")
    for outcome in [{"saved": {"seconds": 2}}] * 3 + [{"rejection": "f() \x1b[31mchanged\n"}]:
        get(cache, key, reports_saving=True)
        cache.Report(cache_pb2.ReportRequest(outcomes=[{"key": key, **outcome}]))

    table = rows(daemon.cli("stats"))
    assert ["triton", "3", "1", "75.0%", "1", "0", "6.0 s"] in table
    assert ["(total)", "3", "1", "75.0%", "4", "0", "6.0 s"] in table
    assert ["Rejected", "1 value, counted as missed: see kerncache why"] in table
    assert re.search(r"^triton .* 75\.0%$", daemon.cli("top", "--interval", "10ms").stdout, re.M)
    assert r"  stored, but rejected: f() \x1b[31mchanged\n" in daemon.cli("why").stdout.splitlines()
    [counters] = [row["counters"] for row in ask("stats")["activity"] if row["kind"] == "triton"]
    assert (counters["hits"], counters["rejected"]) == ("4", "1")


def test_why_gives_each_cause(daemon, client, filled):
    daemon.cli("rm", "other", "--namespace", "team")
    daemon.client(namespace="team").get(Key("other"))
    client.get(Key("graph", kind="fx_graph", config_hash="h1", rank=5))
    client.get(Key("kernel", kind="triton", config_hash="h3"), fields={"gpu": "A100"})
    client.get(Key("novel"))

    causes = [line.strip() for line in daemon.cli("why").stdout.splitlines() if line[0] == " "]
    assert causes[:3] == [
        "never stored",
        "stored under the config hash 'h2', which differs in:",
        "gpu: wanted 'A100', stored 'H100'",
    ]
    assert causes[3].startswith("stored for rank")
    assert causes[4].startswith("deleted")


def test_leases_and_top_show_holders_and_waiters(daemon, client, ask):
    assert ask("leases") == {"leases": []}
    lookup = cache_pb2.GetRequest(key=cache_pb2.Key(name="slow"))
    with client.lease(Key("slow")):
        waiter = daemon.stub("Cache").Lease(cache_pb2.LeaseRequest(lookup=lookup, process="second"))
        next(waiter)
        for command in (["leases"], ["top", "--interval", "10ms"]):
            output = daemon.cli(*command).stdout
            assert re.search(rf"making .* pid {os.getpid()} .* slow\n +waiting .* second", output)

    frames = daemon.cli("top", "--json", "--count", "2", "--interval", "10ms").stdout.splitlines()
    assert [set(json.loads(frame)) for frame in frames] == [{"stats", "leases", "tuner"}] * 2


def test_show_summarises_unless_asked_for_all(daemon, client, ask):
    fields = {f"inductor.setting{n}": "1" for n in range(300)} | {"torch": "2.11"}
    client.put(Key("graph"), {f"file{n}": b"x" for n in range(50)}, fields=fields)
    summary = daemon.cli("show", "graph").stdout
    assert len(summary.splitlines()) < 45
    assert "2.11" in summary
    assert "and 291 more: see --all" in summary
    assert len(daemon.cli("show", "graph", "--all").stdout.splitlines()) > 351
    assert ask("show", "graph")["fields"] == fields


def on_terminal(daemon, *args):
    ours, theirs = pty.openpty()
    command = [BIN_DIR / "kerncache", *args]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=daemon.environment()):
        os.close(theirs)
        output = b""
        with contextlib.suppress(OSError):
            while piece := os.read(ours, 65536):
                output += piece
    os.close(ours)
    return output.decode()


def test_only_a_terminal_gets_progress_and_short_hashes(daemon, put):
    put("name", "--config-hash", "f" * 64, value=bytes(8 * 2**20))
    assert "Storing 1.0 MiB of 8.0 MiB" in on_terminal(daemon, "put", "copy", "input")
    assert daemon.cli("put", "copy", "input").stderr == ""
    assert "f" * 12 + "…" in on_terminal(daemon, "ls")
    assert "f" * 64 in on_terminal(daemon, "ls", "--wide")
    assert "f" * 64 in daemon.cli("ls").stdout
    assert on_terminal(daemon, "top", "--count", "2", "--interval", "10ms").count("\x1b[H") == 2


def test_output_that_cannot_be_written_is_a_failure(daemon):
    with open("/dev/full", "w") as full:
        command = [BIN_DIR / "kerncache", "stats"]
        assert subprocess.run(command, stdout=full, env=daemon.environment()).returncode == 3


def test_doctor_passes_a_sound_set_up_and_leaves_nothing(ask, names):
    checks = ask("doctor", "--python", sys.executable)["checks"]
    assert {check["check"]: check["verdict"] for check in checks} == {
        "daemon": "ok",
        "socket": "ok",
        "write": "ok",
        "gpus": "warning",
        "python": "ok",
    }
    assert names() == []


def test_doctor_says_how_to_mend(daemon, alone):
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", "bare"])
    result = alone("doctor", "--python", "bare/bin/python")
    assert result.returncode == 3
    assert "systemctl start kerncached" in result.stdout
    assert "bare/bin/python -m pip install" in result.stdout

    daemon.runtime_dir.chmod(0o777)
    environment = daemon.environment(KERNCACHE_NAMESPACE="@tuned")
    output = daemon.cli("doctor", "--python", "absent", env=environment, check=False).stdout
    for remedy in ("chmod o-w", "unset KERNCACHE_NAMESPACE", "--python"):
        assert remedy in output


def test_why_goes_on_after_more_misses_than_it_keeps(daemon, client):
    for number in range(120):
        assert client.get(Key(f"graph{number}"), fields={"ops": "x" * 40_000}) is None
    assert "graph119" in daemon.cli("why").stdout
