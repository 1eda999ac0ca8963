"""Jobs that compile with tools other than torch.compile, under `kerncache run`.

The tests of JAX, FlashInfer, DeepGEMM and Helion are skipped unless `tests/run.sh tools` runs them.
With a GPU, each job also runs what it has built.
"""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.compilers import WRAPPER, need, reasons, write


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


@pytest.fixture
def start(daemon, workers, tmp_path):
    """Starts a job of builds.py. Unless it is given a `home`, all its local caches are empty."""

    def start_job(*args, home=None, options=(), **variables):
        home = home or Path(tempfile.mkdtemp(dir=tmp_path))
        env = {"HOME": home, "XDG_CACHE_HOME": home / ".cache", "XDG_RUNTIME_DIR": home}
        env |= {"KERNCACHE_ENDPOINT": daemon.endpoint, **variables}
        prefix = [WRAPPER[0], "run", *options, "--"]
        return workers.start("builds.py", *args, env=env, directory=home, prefix=prefix)

    return start_job


@pytest.fixture
def run(daemon, start):
    """Returns a job's result, and how many values of a kind it has stored and used."""

    def run_job(kind, *args, **options):
        before = daemon.counters(kind)
        outcome = start(*args, **options).finish()
        assert not [line for line in outcome.messages if " hit" not in line], outcome.stderr
        counted = daemon.counters(kind) - before
        assert not counted["bypassed"], reasons(daemon)
        return outcome.report["result"], counted["puts"], counted["hits"] - counted["rejected"]

    return run_job


def test_an_extension_is_compiled_once(run, tmp_path):
    need("nvcc", "ninja")
    assert run("cc", "light_extension") == (6, 2, 0)
    assert run("cc", "light_extension", home=tmp_path / "home") == (6, 0, 2)
    assert run("cc", "light_extension", home=tmp_path / "home", options=["--refresh"]) == (6, 2, 0)


def test_an_extension_keeps_the_users_launcher(run):
    need("nvcc", "ninja")
    assert run("cc", "light_extension", PYTORCH_NVCC="env nvcc") == (6, 1, 0)


def test_a_build_file_is_left_alone_if_the_program_is_missing(daemon, tmp_path):
    code = """if True:
        from kerncache._tools import compiler_wrapper
        text = "cxx = c++\\nrule compile\\n  command = $cxx $cflags -c $in\\n"
        assert [compiler_wrapper.in_ninja_file(text, ".") for _ in range(2)] == [text, text]
    """
    env = daemon.environment(KERNCACHE_PROGRAM=str(tmp_path / "gone"))
    ended = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("not caching C++ and CUDA builds")) == (0, 1)


def test_aot_inductor_compiles_once(node, run, tmp_path):
    result, stored, _ = run("cc", "aot_inductor", home=tmp_path / "first")
    assert stored == 2
    # On a GPU, the code names its cubins by their paths.
    if Path("/dev/nvidiactl").exists():
        shutil.rmtree(tmp_path / "first")
    else:
        assert run("cc", "aot_inductor") == (result, 0, 2)
    assert run("cc", "aot_inductor", home=tmp_path / "first") == (result, 0, 2)


@needs("flashinfer")
def test_a_flashinfer_module_is_compiled_once(run):
    result, stored, used = run("cc", "flashinfer")
    assert (stored > 0, used) == (True, 0)
    assert run("cc", "flashinfer") == (result, 0, stored)


@needs("flashinfer")
def test_flashinfer_keeps_the_users_launcher(daemon, tmp_path):
    code = """if True:
        from flashinfer.jit.cpp_ext import generate_ninja_build_for_op as generate
        print(generate("demo", [], None, None, None, None))
    """
    env = daemon.environment(
        HOME=str(tmp_path), FLASHINFER_NVCC_LAUNCHER="sccache", FLASHINFER_CUDA_ARCH_LIST="9.0a"
    )
    text = daemon.cli("run", "--", sys.executable, "-c", code, env=env).stdout
    assert " cc $cxx_launcher $cxx " in text
    assert "command = $nvcc_launcher $nvcc " in text


@needs("deep_gemm")
def test_deep_gemms_ranks_compile_a_kernel_once(daemon, start, tmp_path):
    ranks = [start("deep_gemm") for _ in range(2)]
    assert len({rank.finish().report["result"] for rank in ranks}) == 1
    assert daemon.counters("cc")["puts"] == 1
    old = write(tmp_path / "kernels/cache/kernel.old", {"kernel.cubin": ""})
    before = daemon.counters("cc")
    # This cubin differs from the first: nvcc hashes the source's path into private symbols.
    start("deep_gemm", options=["--refresh"], DG_JIT_CACHE_DIR=tmp_path / "kernels").finish()
    assert ((daemon.counters("cc") - before)["puts"], old.exists()) == (1, False)


@needs("helion")
def test_helion_searches_once(run, tmp_path):
    first, stored, _ = run("autotune", "helion_search")
    assert (first["searches"], stored) == (1, 1)
    same = first | {"searches": 0}
    assert run("autotune", "helion_search", home=tmp_path / "home") == (same, 0, 1)
    assert run("autotune", "helion_search", home=tmp_path / "home") == (same, 0, 0)
    fresh, stored, _ = run(
        "autotune", "helion_search", home=tmp_path / "home", options=["--refresh"]
    )
    assert (fresh["searches"], stored) == (1, 1)
    assert run("autotune", "helion_search", HELION_SKIP_CACHE=1)[1:] == (0, 0)


@needs("jax")
def test_four_jax_processes_compile_once(daemon, start, workers):
    stock = workers.run("builds.py", "jax_step", env={}).report["result"]
    jobs = [start("jax_step", XLA_PYTHON_CLIENT_PREALLOCATE="false") for _ in range(4)]
    for job in jobs:
        assert job.finish().report["result"] == pytest.approx(stock, rel=1e-4)
    assert (daemon.counters("jax")["puts"], daemon.counters("jax")["hits"]) == (1, 3)


@needs("jax")
def test_jaxs_own_directory_and_switches_keep_their_meaning(daemon, run, tmp_path):
    def within(name):
        return {
            "JAX_COMPILATION_CACHE_DIR": tmp_path / name,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
        }

    result, *counts = run("jax", "jax_step")
    assert counts == [1, 0]
    assert run("jax", "jax_step", **within("own")) == (result, 0, 1)
    assert run("jax", "jax_step", **within("own")) == (result, 0, 0)
    assert run("jax", "jax_step", options=["--refresh"], **within("own"))[1:] == (1, 0)
    assert run("jax", "jax_step", JAX_ENABLE_COMPILATION_CACHE="false")[1:] == (0, 0)
    assert run("jax", "jax_step", XLA_FLAGS=f"--xla_dump_to={tmp_path}/dump")[1:] == (0, 0)
    assert any((tmp_path / "dump").iterdir())
    run("jax", "jax_step", "--factor", 1)
    assert [each["field"] for each in reasons(daemon)[0]["differences"]] == ["signature"]


@needs("jax")
def test_jax_needs_no_torch_and_a_callback_is_not_shared(daemon):
    code = """if True:
        import sys, jax
        assert jax.jit(lambda x: x + 1)(1) == 2
        jax.jit(lambda x: jax.debug.print("called with {}", x))(7)
        jax.effects_barrier()
        assert "torch" not in sys.modules
    """
    for _ in range(2):
        assert "called with 7" in daemon.cli("run", "--", sys.executable, "-c", code).stdout
    assert reasons(daemon)[0]["reason"] == "it calls back into Python"
    assert daemon.counters("jax")["hits"] > 0


@needs("jax")
def test_a_damaged_executable_is_replaced(daemon, client, start, run):
    result, *_ = run("jax", "jax_step")
    (key,) = client.list_keys(kind="jax")
    client.put(key, b"damaged")
    outcome = start("jax_step").finish()
    assert outcome.report["result"] == pytest.approx(result, rel=1e-4)
    assert "gave up loading a jax entry" in outcome.messages[0]
    assert run("jax", "jax_step")[1:] == (0, 1)


@needs("jax")
def test_a_program_of_two_jax_processes_is_shared(daemon):
    code = """if True:
        import sys, jax, numpy
        jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]))
        mine = numpy.full((1, 1), 1.0 + jax.process_index())
        print(jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(mine).addressable_data(0).item())
    """
    for hits in False, True:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            address = f"127.0.0.1:{unused.getsockname()[1]}"
        env = daemon.environment(JAX_PLATFORMS="cpu")
        before = daemon.counters("jax")
        command = [WRAPPER[0], "run", "--", sys.executable, "-c", code, address]
        pair = [subprocess.Popen([*command, n], env=env, stdout=subprocess.PIPE) for n in "01"]
        try:
            assert [each.communicate(timeout=200)[0].split()[-1] for each in pair] == [b"3.0"] * 2
        finally:
            for each in pair:
                each.kill()
        assert bool((daemon.counters("jax") - before)["puts"]) != hits


@pytest.mark.parametrize(
    ("package", "files"),
    [
        ("jax", {"__init__.py": "", "_src/__init__.py": "", "_src/compiler.py": ""}),
        ("deep_gemm", {"__init__.py": ""}),
    ],
)
def test_a_release_that_does_not_fit_costs_one_warning(daemon, tmp_path, package, files):
    write(tmp_path / package, files)
    last = "jax._src.compiler" if package == "jax" else package
    code = f"import {last}, os; assert 'DG_JIT_NVCC_COMPILER' not in os.environ"
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    ended = daemon.cli(
        "run", "--", sys.executable, "-c", code, env=daemon.environment(PYTHONPATH=path)
    )
    assert ended.stderr.count("\n") == ended.stderr.count("kerncache: not caching ") == 1
