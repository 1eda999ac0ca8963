"""--check with the real tools: it finds planted faults, and nothing else."""

import re

import pytest
from support.workers import through_kerncache

CHECK = {"KERNCACHE_CHECK": 1}


@pytest.fixture
def env(daemon):
    cheap = {"TORCHINDUCTOR_COMPILE_THREADS": 1, "TORCHINDUCTOR_VEC_ISA_OK": 1}
    return through_kerncache(daemon) | cheap


def places(outcome):
    """The kind and the place of each difference."""
    return re.findall(r"--check replaces (\w+) \S+: it differs in ([^;]*);", outcome.stderr)


@pytest.mark.every_release
@pytest.mark.long
def test_only_a_fact_that_is_missing_from_a_record_shows(daemon, workers, env, tmp_path):
    def run(directory, *arguments, **more):
        more |= {"KERNCACHE_SKIP_TRACING": 1}
        return workers.run("checked.py", *arguments, env=env | more, directory=tmp_path / directory)

    first = run("first", "--size", 5)
    sound = run("sound", "--size", 7, **CHECK)
    assert sound.report["calls"] == first.report["calls"] > 0  # A checked graph counts once.
    checked = sound.report["checked"]
    assert checked.keys() == {"frame", "aot_autograd", "fx_graph", "cpp"}
    assert checked["fx_graph"] == sound.work["graph_compile"] == 5
    assert checked["aot_autograd"] == 4
    assert f"; {sum(checked.values())} hits checked, 0 differences" in sound.messages[-1]

    # The stale values come from the daemon, and then from the first job's own directory.
    faulty = "--factor", 4, "--forget"
    for directory, later in (("empty", "later"), ("first", "first")):
        job = run(directory, *faulty, **CHECK)
        assert job.report["forgotten"]
        assert job.report["factors"] == [4, 4, 4]
        assert [kind for kind, _ in places(job)] == ["aot_autograd", "fx_graph", "cpp"]
        assert re.fullmatch(r"source_code, line \d+", places(job)[1][1])
        assert "3 differences (aot_autograd a" in job.messages[-1]
        why = daemon.cli("why").stdout
        assert all(f"--check replaced it: it differs in {place}" in why for _, place in places(job))

        mended = run(later, *faulty)
        assert (mended.report["factors"], mended.work.get("graph_compile")) == ([4, 4, 4], None)


@pytest.mark.every_release
def test_kernels_and_launchers_are_checked(workers, env, tmp_path):
    def run(factor, directory, **more):
        (tmp_path / "toolkit.h").write_text(f"#define VERSION {factor}")
        arguments = "plain_triton.py", "--factor", factor, "--toolkit"
        more |= {"CPATH": tmp_path}
        return workers.run(*arguments, env=env | more, directory=tmp_path / directory)

    run(2, "a")
    (summary,) = run(2, "b", **CHECK).messages
    assert summary.endswith("2 hits checked, 0 differences")

    # Triton's own directory notices neither change.
    checked = run(3, "a", **CHECK)
    assert [place.partition(",")[0] for _, place in places(checked)] == [
        "double.ptx",
        "section .text",
    ]
    assert checked.report["toolkit"] == 3
    for directory in ("a", "c"):
        later = run(3, directory)
        assert (later.report, later.work) == (checked.report, {})


@pytest.mark.every_release
def test_other_names_for_dynamic_sizes_are_no_difference(workers, env, tmp_path):
    """Both `x` and `i` want the name s77, and the first to be read gets it."""
    (script := tmp_path / "job.py").write_text("""
import torch
if hasattr(torch._dynamo.config, "canonicalize_output_graph_node_order"):
    torch._dynamo.config.canonicalize_output_graph_node_order = True
for function in (lambda x, i: (x.ndim, x * i)[1]), (lambda x, i: (type(i), x * i)[1]):
    result = torch.compile(function, dynamic=True)(torch.ones(2), 5)
print(result.tolist())
""")
    job = workers.run(script, env=env | CHECK)
    assert job.report == [5, 5]
    assert "1 difference" not in job.stderr
