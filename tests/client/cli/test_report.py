"""`kerncache report` and its relatives, on made-up runs. tests/e2e has real ones."""

import itertools
import random
import time

import pytest
from kerncache import Key
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb
from support.calls import refused
from support.daemon import make_stub
from support.runs import Run, graph

ACTIVITIES = ["compiling", "tuning", "tracing", "loading", "waiting"]


def seconds(duration):
    return float(duration.removesuffix("s"))


@pytest.fixture
def new_run(daemon):
    channel, token, ids = daemon.channel(), daemon.token(), itertools.count()
    return lambda label="job": Run(channel, token, str(next(ids)), label)


@pytest.fixture
def causes(ask):
    def of_latest_run():
        found = ask("report")["causes"]
        return [(each["summary"], each["extent"], seconds(each["time"])) for each in found]

    return of_latest_run


def use_graph(run, *args, **fields):
    run.report(run.use(*graph(*args, **fields), 0, 10, subject="Model"))


def test_an_upgrade_is_one_cause_with_all_that_follows_from_it(daemon, new_run, causes):
    def train(run, torch):
        def kernel(name, start, activity="triton"):
            key = pb.Key(kind=activity, name=name + torch, config_hash=torch)
            return run.use(key, {"torch": torch}, start, 2)

        model = {"subject": "Llama", "location": "model.py:7", "group": "0/0"}
        timing = kernel("timing", 40, "autotune")
        timing.activity = pb.TUNING
        run.report(
            run.span(pb.TRACING, 0, 33, **model),
            run.use(*graph(torch=torch), 3, 30),
            kernel("a", 5),
            kernel("b", 9),
            timing,
            run.use(*graph("mm(input) gelu_backward(mm)", torch=torch), 50, 20, group="0/0"),
        )

    train(new_run(), "2.11.0 abc")
    use_graph(new_run("other"), "linear(input,input) gelu(linear) relu(gelu)", torch="2.12.1 def")
    train(new_run(), "2.12.1 def")
    assert causes() == [("torch 2.11.0 → 2.12.1", "2 graphs, 2 kernels, 1 timing", 52)]
    lines = daemon.cli("report").stdout.splitlines()
    assert lines[1].startswith("50.0 s compiling, 3.0 s tracing, 2.0 s tuning")
    assert lines[5] == "   In Llama, model.py:7"
    assert "torch: wanted '2.12.1 def', stored '2.11.0 abc'" in daemon.cli("why").stdout


def test_the_latest_change_is_the_cause_and_not_an_older_one(new_run, causes):
    for torch in ("2.11.0 a", "2.11.0 a", "2.12.1 b"):
        use_graph(new_run(), torch=torch)
    use_graph(new_run(), "linear(input,input) silu(linear)", torch="2.12.1 b")
    assert causes() == [("the model was edited: gelu → silu", "1 graph", 10)]


def test_the_last_run_that_hit_counts_however_many_came_since(new_run, causes):
    for fields in [{}, {}, *({"ops": f"other{n}(input)", "batch": 100 + n} for n in range(6))]:
        use_graph(new_run(), **fields)
    use_graph(new_run(), **{"inductor.max_autotune": "True"})
    assert causes() == [("inductor.max_autotune False → True", "1 graph", 10)]


def test_another_model_is_no_explanation(new_run, causes):
    use_graph(new_run("other"), "conv(input,input) relu(conv)", 32)
    use_graph(new_run())
    assert causes() == [("never stored: this is the label's first run here", "1 graph", 10)]


def test_a_removal_is_known_even_after_a_restart(daemon, new_run, causes):
    use_graph(new_run())
    daemon.cli("rm", "--all")
    use_graph(new_run())
    assert causes() == [("deleted with `rm` or `gc`", "1 graph", 10)]
    daemon.cli("rm", "--all")
    daemon.restart()
    use_graph(Run(daemon.channel(), daemon.token(), "later", "job"))
    assert causes() == [("evicted or removed since an earlier run", "1 graph", 10)]


def test_ranks_that_wait_for_one_of_their_own_add_no_time(new_run, ask, causes):
    run, (key, fields) = new_run(), graph()
    run.report(run.use(key, fields, 0, 30), pid=1)
    for pid in range(2, 9):
        run.report(run.span(pb.WAITING, 1, 29, key=key), run.use(key, fields, 30, 1), pid=pid)
    assert [cause[1:] for cause in causes()] == [("1 graph, 7 processes waiting", 30)]
    times = ask("report")["run"]
    assert [seconds(times[name]) for name in ACTIVITIES] == pytest.approx([30, 0, 0, 1, 0])


@pytest.mark.parametrize("seed", range(5))
def test_each_second_counts_once(new_run, ask, seed):
    """Against a model that goes through the seconds one by one."""
    rng, run, lanes = random.Random(seed), new_run(), []
    for pid in range(1, rng.randint(2, 6)):
        starts = sorted(rng.sample(range(60), 12))
        lane = [(rng.choice(ACTIVITIES), start, rng.randint(0, 15)) for start in starts]
        lanes.append(lane)
        spans = [run.span(name.upper(), *times) for name, *times in lane]
        run.report(*rng.sample(spans, len(spans)), pid=pid)
    expected = dict.fromkeys(ACTIVITIES, 0)
    for now in range(80):
        open_spans = ([x for x, start, n in lane if start <= now < start + n] for lane in lanes)
        if doing := [each[-1] for each in open_spans if each]:
            expected[min(doing, key=ACTIVITIES.index)] += 1
    report = ask("report")
    assert {name: seconds(report["run"][name]) for name in ACTIVITIES} == pytest.approx(expected)
    explained = sum(seconds(cause["time"]) for cause in report["causes"])
    assert explained == pytest.approx(sum(expected[x] for x in ("compiling", "tuning", "waiting")))


def test_time_saved_is_wall_time(daemon, new_run, ask):
    run = new_run()

    def save(amount, pid, earlier=0, started=0):
        outcome = {"key": {"name": "a"}, "saved": {"seconds": amount}}
        run.report(pid=pid, started=started, outcomes=[outcome], saved_earlier={"seconds": earlier})
        return seconds(ask("runs")["runs"][0]["saved"])

    assert [save(10, pid=1), save(8, pid=2), save(5, pid=2, earlier=8)] == [10, 10, 13]
    assert save(4, pid=3, started=3600) == 17  # It follows the others.
    assert daemon.counters()["saved_milliseconds"] == 17_000


def cold_job(run, **process):
    run.report(run.use(*graph(), 0, 20), **process)


def traced_job(run, seconds=5, kinds=("aot_autograd",)):
    uses = [run.use(pb.Key(kind=kind, name="a"), None, seconds, 1) for kind in kinds]
    run.report(run.span(pb.TRACING, 0, seconds), *uses)


def deep_job(run, nodes):
    run.report(run.use(*graph(nodes=str(nodes)), 0, 60, subject="Model"))


def resized_job(run, batch):
    spans = (
        run.use(*graph(batch=size), 9 * n, 9, location="a.py:1")
        for n, size in enumerate([8, batch])
    )
    run.report(*spans)


@pytest.mark.parametrize(
    ("job", "advice"),
    [
        (traced_job, "--skip-tracing"),
        (lambda run: traced_job(run, 0.5), None),
        (lambda run: traced_job(run, kinds=["aot_autograd", "frame"]), None),
        (lambda run: cold_job(run, is_scheduled=True), "--share"),
        (lambda run: cold_job(run, lacks_bytecode=True), "compileall"),
        (cold_job, None),
        (lambda run: deep_job(run, 64), "about 32 times. Compile its repeated block"),
        (lambda run: deep_job(run, 6), None),
        (lambda run: resized_job(run, "s0"), "TORCH_COMPILE_JOB_ID"),
        (lambda run: resized_job(run, 16), None),
    ],
)
def test_advice_is_given_only_where_the_figures_support_it(new_run, ask, job, advice):
    job(new_run())
    assert [advice in each for each in ask("report")["advice"]] == [True] * bool(advice)


def test_the_verdict_fits_on_a_screen_and_is_only_text(daemon, new_run, ask):
    run = new_run("\x1b[2J")
    for n in range(50):
        key = pb.Key(name=str(n))
        span = run.span(pb.COMPILING, n * 100, n, key=key, subject="\x1b[2J", location="a\nb")
        run.report(span, outcomes=[{"key": key, "bypass": f"\x1b[2J {n}", "remedy": "\x1b[2J"}])
    for command in ("report", "why"):
        assert "\x1b" not in daemon.cli(command).stdout
    lines = daemon.cli("report").stdout.splitlines()
    assert len(lines) < 24
    assert lines[4].endswith("[2J 49: 1 value, 49.0 s")
    assert len(ask("report")["causes"]) == 50


def test_a_report_survives_a_restart_and_says_when_its_file_is_damaged(daemon, new_run, ask):
    use_graph(new_run())
    before = ask("report")
    assert daemon.restart() and ask("report") == before
    [file] = (daemon.data_dir / "activity/runs").iterdir()
    file.write_bytes(file.read_bytes()[:-1] + bytes([file.read_bytes()[-1] ^ 1]))
    assert ask("report")["run"] == before["run"]
    assert "records were not kept" in daemon.cli("report").stdout


def test_a_sweep_leaves_last_nights_job(new_run, ask):
    use_graph(new_run("nightly"))
    for trial in range(1100):
        new_run(f"trial-{trial}")
    assert len(ask("runs", "--label", "nightly")["runs"]) == 1
    assert len(ask("report", "--label", "nightly")["causes"]) == 1


@pytest.mark.root
def test_a_user_sees_nothing_of_anothers(daemon, ask):
    users = {uid: daemon.log_in_as(uid) for uid in (4711, 4712)}
    for uid, login in users.items():
        use_graph(Run(*login, f"of {uid}", "job"), f"op{uid}(input)", torch=f"2.{uid}")
    admin = make_stub(users[4712][0], "Admin", users[4712][1])
    with refused("NOT_FOUND"):
        admin.GetRunReport(admin_pb2.GetRunReportRequest(id="of 4711"))
    report = admin.GetRunReport(admin_pb2.GetRunReportRequest(label="job"))
    overview = admin.GetOverview(admin_pb2.GetOverviewRequest())
    assert report.causes[0].type == admin_pb2.Cause.NEW
    assert (overview.runs, sum(hour.misses for hour in overview.hours)) == (1, 1)
    assert "4711" not in str([report.causes, overview.by_namespace, overview.by_torch])
    assert ask("report", "--overview")["runs"] == "2"
    assert ask("report", "--run", "of 4711")["run"]["user"] == "uid:4711"


def test_du_by_label_and_by_what_a_config_hash_stands_for(daemon, new_run, ask):
    use_graph(new_run("a"), gpu="H100")
    use_graph(new_run("b"), gpu="H100")
    use_graph(new_run("b"), torch="2.12.1 def")
    daemon.client().put(Key("unlabelled"), b"x")
    summary = ask("du", "--by", "label")
    entries = {group["labels"][0]: int(group["total"]["entries"]) for group in summary["groups"]}
    assert (entries, summary["total"]["entries"]) == ({"a": 1, "b": 2, "": 1}, "3")
    rows = [
        line.split()[-3:] for line in daemon.cli("du", "--by", "config-hash").stdout.splitlines()
    ]
    assert ["2.11.0-abc", "2.11.0", "H100"] in rows


def test_stats_since_counts_this_hour(daemon, client, ask):
    client.get(Key("absent"))
    assert ask("stats", "--since", "7d")["activity"] == ask("stats")["activity"] != []


@pytest.mark.parametrize(("status", "expected"), [(0, 1), (5, 5)])
def test_require_warm_keeps_a_failure_of_the_job(daemon, tmp_path, status, expected):
    (tmp_path / "made").write_text("x")
    job = f"k=$KERNCACHE_PROGRAM; $k get a -o - || $k put a made --cost 9s; exit {status}"
    command = ["run", "--require-warm", "--", "sh", "-c", job]
    assert [daemon.cli(*command, check=False).returncode for _ in "ab"] == [expected, status]


def test_require_warm_fails_without_a_daemon(alone):
    result = alone("run", "--require-warm", "--", "true")
    assert result.returncode == 1
    assert "cannot tell whether the job was warm" in result.stderr


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["report", "--run", "absent"], 1, "no run 'absent'"),
        (["report", "--label", "absent"], 1, "with the label 'absent'"),
        (["report", "--run", ""], 2, "empty"),
        (["report", "--overview"], 2, "-o FILE.html"),
        (["report", "--overview", "--label", "job", "-o", "a.html"], 2, "no --run or --label"),
        (["report", "-o", "."], 2, "is not a file"),
        (["stats", "--since", "soon"], 2, "soon"),
    ],
)
def test_bad_usage_names_its_cause(daemon, new_run, args, status, message):
    new_run()
    result = daemon.cli(*args, check=False)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"activity": 17}, "activity"),
        ({"duration": {"seconds": -1}}, "duration"),
        ({"start_time": {"seconds": 1 << 40}}, "1970 to 2200"),
        ({"subject": "x" * 257}, "the limit is 256"),
    ],
)
def test_a_bad_span_is_refused(new_run, change, cause):
    span = {"activity": pb.COMPILING, "start_time": {"seconds": int(time.time())}} | change
    with refused("INVALID_ARGUMENT", cause):
        new_run().report(span)
