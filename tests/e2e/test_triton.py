"""Triton's kernels and the tuning of them. None of this needs a GPU."""

from importlib import metadata

import pytest
from kerncache._hooks.names import release
from kerncache._session import record
from support.daemon import wait_until
from support.workers import through_kerncache


@pytest.fixture
def env(daemon):
    return through_kerncache(daemon)


def wait_for_waiters(daemon, count):
    def waiting():
        return sum(len(lease.waiters) for lease in daemon.leases()) == count

    wait_until(waiting, f"{count} waiters", timeout=200)


def test_workers_that_miss_together_compile_once(daemon, workers, env, tmp_path):
    (stall := tmp_path / "stall").touch()
    started = [
        workers.start("plain_triton.py", "--stall", stall, env=env | {"RANK": n}) for n in range(4)
    ]
    wait_for_waiters(daemon, 3)
    stall.unlink()
    outcomes = [worker.finish() for worker in started]
    assert len({outcome.report["cubin"] for outcome in outcomes}) == 1
    assert sum(len(outcome.events["compiler"]) for outcome in outcomes) == 2  # ptxas and cc.

    assert workers.run("plain_triton.py", env=env).work == {}


def test_another_gpu_or_dtype_misses(workers, env):
    for options in ([], ["--arch", 80], ["--dtype", "fp16"]):
        assert workers.run("plain_triton.py", *options, env=env).work["triton_compile"] == 1


def test_a_failed_compile_releases_its_lease(daemon, workers, env, tmp_path):
    (stall := tmp_path / "stall").touch()
    (tmp_path / "stall.after").touch()  # Keeps the workers alive after their failures.
    pair = [workers.start("plain_triton.py", "--block", 1, "--stall", stall, env=env) for _ in "ab"]
    wait_for_waiters(daemon, 1)
    stall.unlink()
    wait_until(lambda: all("failed" in worker.stderr for worker in pair), "both to try")
    assert daemon.counters("triton")["lease_grants"] == 2


def test_an_entry_that_cannot_be_loaded_is_replaced(daemon, workers, env):
    cold, client = workers.run("plain_triton.py", env=env), daemon.client()
    (key,) = [key for key in client.list_keys() if key.name.endswith(".json")]
    client.put(key, b"not a kernel")
    outcome = workers.run("plain_triton.py", env=env)
    assert outcome.report == cold.report
    assert "gave up loading" in outcome.messages[0]
    assert "double.cubin" in client.get_files(key)

    # Each keeps its names and its record, so that only loading shows the damage.
    for key in list(client.list_keys()):
        files = client.get_files(key)
        name = "double.json" if "double.json" in files else next(iter(files))
        client.put(key, files | {name: b"{}" + files[name][record.split(files[name])[0] :]})
    assert workers.run("plain_triton.py", env=env).report == cold.report
    assert workers.run("plain_triton.py", env=env).work == {}


@pytest.mark.every_release
def test_what_a_kernel_or_launcher_reads_from_outside_counts(workers, env, tmp_path):
    def run(factor, version, folder):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "toolkit.h").write_text(f"#define VERSION {version}")
        paths = {"CPATH": tmp_path / folder}
        return workers.run("plain_triton.py", "--factor", factor, "--toolkit", env=env | paths)

    first, other, moved = run(2, 12, "first"), run(3, 13, "other"), run(2, 12, "moved")
    assert (first.report["toolkit"], other.report["toolkit"]) == (12, 13)
    assert first.report["cubin"] != other.report["cubin"]
    assert (moved.report, moved.work) == (first.report, {})


def test_a_refresh_goes_past_tritons_directory_and_its_switch_goes_past_ours(
    workers, env, tmp_path
):
    def work(**more):
        return workers.run("plain_triton.py", env=env | more, directory=tmp_path / "kept").work

    cold = work()
    assert work(KERNCACHE_REFRESH=1) == cold
    assert work(TRITON_ALWAYS_COMPILE=1)["triton_compile"] == 1
    assert work(KERNCACHE_TIMEOUT="soon", KERNCACHE_MAX_WAIT="-1") == {}


@pytest.mark.every_release
def test_inductors_compile_subprocesses_use_the_cache_unless_it_is_disabled(daemon, workers):
    env = {"KERNCACHE_ENDPOINT": daemon.endpoint}
    assert workers.run("compile_pool.py", env=env).work["triton_compile"] == 3
    warm = workers.run("compile_pool.py", env=env)
    assert warm.work["triton_compile"] == 1
    assert warm.messages[-1].startswith("2 hits, 0 misses")
    assert daemon.counters("triton")["puts"] == 2


@pytest.mark.every_release
def test_a_kernels_configs_compile_side_by_side_to_what_stock_makes(workers, env):
    started = [workers.start("generated_kernels.py", env=each) for each in (env, {})]
    ours, stock = (worker.finish().report for worker in started)
    assert [block for block, _ in ours["results"]] == [1024, 64, 256]
    assert ours["results"] == stock["results"]
    assert "CompileTimeAssertionFailure" in ours["failure"]
    assert (ours["threads"] > 1) == (release(metadata.version("torch")) >= (2, 9))


@pytest.mark.every_release
def test_ranks_on_like_gpus_share_their_tuning(workers, env):
    def tune(*jobs):
        started = [workers.start("simulated_tuning.py", *job, env=env) for job in jobs]
        return [worker.finish().report for worker in started]

    first, second = tune(["--device", 0], ["--device", 1])
    assert first["configs_timed"] + second["configs_timed"] == 4
    late, other_gpu, one_more = tune(["--device", 2], ["--gpu", "A100"], ["--blocks", 64, 128, 256])
    assert late["timed"] == 0
    assert all(first[name] == second[name] == late[name] for name in ("first", "best", "user"))
    assert other_gpu["configs_timed"] == 4
    assert one_more["configs_timed"] == 1

    wider, switched_off = tune(["--width", 128], ["--switch-off"])
    assert wider["user"].startswith("XBLOCK: 1,")  # No other fits.
    assert (switched_off["configs_timed"], switched_off["user_timed"]) == (4, 8)
