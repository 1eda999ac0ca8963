"""The wheel on a host that has a GPU and torch. Needs no package index.

    WHEEL=dist/kerncache-….whl [CUDA12_WHEELS=DIRECTORY] pytest -s tests/wheel/test_on_gpu.py

DIRECTORY has the wheel of nvidia-cuda-nvrtc-cu12 and, if it is to be tried too, nvidia-cublas-cu12.
"""

import importlib.util
import os
import re
import site
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from support.account import Account
from support.workers import WORKLOADS

pytestmark = pytest.mark.gpu

MULTIPLY = """
import torch, kerncache.torch as kt
a, b = (torch.randn(*shape, device="cuda").bfloat16() for shape in [(1001, 515), (515, 767)])
with torch.profiler.profile() as profile:
    c = kt.mm(a, b)
    torch.cuda.synchronize()
torch.testing.assert_close(c.float(), a.float() @ b.float(), rtol=1e-2, atol=1e-1)
print(*{event.name for event in profile.events()}, sep="\\n")
"""


@pytest.fixture
def user(wheel):
    """Has a virtualenv with the wheel and, by links, this Python's packages."""
    with Account() as account:
        venv.create(account.home / "venv", symlinks=True)
        programs = account.home / "venv/bin"
        pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
        account.run(*pip, "install", "--no-index", "--no-deps", "--ignore-installed", wheel)
        (packages,) = account.home.glob("venv/lib/*/site-packages")
        (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
        torch = Path(importlib.util.find_spec("torch").origin).parent
        (packages / "nvidia").symlink_to(torch.parent / "nvidia")
        path = f"{programs}:{os.environ['PATH']}"
        account.variables |= {"PATH": path, "PYTHONPATH": "", "KERNCACHED_GPUS": "all"}
        yield account


def test_it_caches(user):
    def start(name):
        local = {"TORCHINDUCTOR_CACHE_DIR": user.home / name, "TRITON_HOME": user.home / name}
        job = ["python", WORKLOADS / "small.py", "--kernel"]
        print(name, said := user.run("kerncache", "run", "--", *job, **local).stderr)
        return said

    assert "0 hits" in start("cold")
    assert " 0 misses" in start("warm")
    assert Path(f"/proc/{user.daemon_pid()}/exe").readlink().is_relative_to(user.home)


@pytest.mark.parametrize("cuda", ["torch's", "12"])
def test_it_tunes(user, cuda):
    if cuda == "12":
        if "CUDA12_WHEELS" not in os.environ:
            pytest.skip("needs CUDA12_WHEELS")
        for each in Path(os.environ["CUDA12_WHEELS"]).glob("nvidia_*cu12*.whl"):
            zipfile.ZipFile(each).extractall(user.home / "cuda12")
        user.variables["KERNCACHE_CUDA_PATH"] = str(user.home / "cuda12")
    user.run("kerncache", "start")
    print(user.run("kerncache", "tune", "4096x4096x4096").stdout)
    # cuBLAS is slow on this unaligned shape, so one of our kernels computes it.
    events = user.run("kerncache", "run", "--", "python", "-c", MULTIPLY).stdout.splitlines()
    print(events)
    assert "aten::mm" not in events
    log = (user.data_dir / "kerncached.log").read_text()
    print(libraries := re.search("with NVRTC .*", log)[0])
    assert cuda != "12" or "NVRTC 12." in libraries
