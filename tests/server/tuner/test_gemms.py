"""--gemms without a GPU: the real dispatcher takes CPU tensors, and its launches are recorded."""

import re
import sys
from pathlib import Path

from support import recording_driver

SUPPORT = Path(__file__).parents[2] / "support"
JOB = Path(__file__).with_name("gemms_job.py")


def test_a_job_is_served_from_its_first_plan_and_at_once_at_its_next_start(scripted, tmp_path):
    driver, daemon = recording_driver.build(tmp_path), scripted(cublas=200)
    environment = daemon.environment(CXX=f"g++ -include {SUPPORT}/cpu_as_gpu.h")

    def run(scene, **variables):
        job = sys.executable, JOB, driver, scene
        return daemon.cli("run", "--gemms", "--", *job, env=environment | variables).stderr

    said = run("first")
    assert said.count("building the dispatcher") == 1
    assert said.count("a tuned kernel failed with CUDA error 701") == 1
    reasons = daemon.cli("why", "--limit", "200").stdout
    assert "left to PyTorch: deterministic algorithms are switched on (calls: 1)" in reasons
    assert "left to PyTorch: addmm scales its terms" in reasons
    assert len(re.findall(r"tuned \S+x256x128 ", daemon.log)) == 4

    said = run("again")
    assert "building" not in said
    assert "2 of 2 products on tuned kernels" in said

    assert "2 of 3 products" in run("frozen", KERNCACHE_FREEZE_GEMMS="1")
    assert "it had no plan when the job started" in daemon.cli("why").stdout
    run("steady")
    assert "x40x128 " not in daemon.log

    daemon.script(plans={"": 5}, cublas=4)
    run("short")
    assert re.search("8x8x64 bf16 nt.*\n.*cuBLAS is as fast", daemon.cli("why").stdout)
