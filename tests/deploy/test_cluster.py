"""The files in deploy/cluster. Their commands are run in a sandbox, for want of a cluster."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
import yaml
from support.daemon import BIN_DIR, REPOSITORY, clean_environment, wait_until
from support.sandbox import sandbox, showing
from support.workers import WORKLOADS

CLUSTER = REPOSITORY / "deploy/cluster"
ENVIRONMENT = clean_environment() | {
    "TMPDIR": "/tmp",
    "XDG_RUNTIME_DIR": "",
    "PATH": f"{BIN_DIR}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
    "TORCHINDUCTOR_VEC_ISA_OK": "1",
}


def instructions(stage):
    """Returns the arguments of each instruction in a stage of the Dockerfile."""
    text = (CLUSTER / "Dockerfile").read_text().replace("\\\n", "")
    lines = text.partition(f" AS {stage}\n")[2].partition("\nFROM ")[0]
    return dict(re.findall(r"^([A-Z]+) (.*)", lines, re.MULTILINE))


def section(name):
    """Returns a script of Apptainer's definition."""
    text = (CLUSTER / "apptainer.def").read_text()
    return text.partition(f"\n%{name}\n")[2].partition("\n%")[0]


def run(command, text="", **variables):
    options = {"env": ENVIRONMENT | variables, "capture_output": True, "text": True}
    result = subprocess.run(command, input=text, **options)
    assert result.returncode == 0, result.stderr
    return result


def test_a_baked_image_starts_warm_on_a_read_only_system(tmp_path):
    job = shlex.join(["python", str(WORKLOADS / "small.py"), "--objects"])
    ours = showing(BIN_DIR, REPOSITORY)
    bake = instructions("warm-up")["RUN"] + " && flock --nonblock /tmp/kerncache-*/lock true"
    run([*sandbox("--bind", tmp_path, "/tmp", *ours), "sh", "-c", bake], JOB=job)

    def in_image(script):
        # The archive is in /run, since this machine's /opt may hold its Python.
        image = sandbox(*ours, "--ro-bind", tmp_path / "cache.tar.zst", "/run/cache.tar.zst")
        image += ["--remount-ro", "/run", "--remount-ro", "/var/tmp"]
        # Another user on another host, who has no name and no home.
        image += ["--unshare-user", "--uid", "4711", "--unshare-uts", "--hostname", "pod"]
        script = script.replace("/opt/cache", "/run/cache")
        return run([*image, "sh", "-ec", script], HOME="/", USER="pod")

    final = instructions("exported")
    assert final["ENV"] == instructions("compiled")["ENV"]
    warm = in_image(f"{final['RUN']} >&2; {final['ENV']} {job}")
    assert json.loads(warm.stdout)["fxgraph_cache_hit"] == 1
    assert re.search(r"kerncache: [1-9]\d* hits, 0 misses", warm.stderr), warm.stderr

    run(["shellcheck", "--shell=sh", "-"], text=section("post"))
    script = f"set -- kerncache ls\n{section('environment')}\n{section('runscript')}"
    assert "fx_graph" in in_image(script).stdout


@pytest.mark.parametrize("name", ["daemonset.yaml", "job.yaml"])
def test_a_manifest_fits_the_schema_of_kubernetes(name):
    validator = pytest.importorskip("kubernetes_validate")
    validator.validate(yaml.safe_load((CLUSTER / name).read_text()), "1.33", strict=True)


def pod(name, node):
    """Returns the container of a manifest, and the words that run a command in its place."""
    spec = yaml.safe_load((CLUSTER / name).read_text())["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    paths = {volume["name"]: volume["hostPath"]["path"] for volume in spec["volumes"]}
    # The checkout may be in a home that the pod's user cannot enter.
    options = ["--ro-bind", BIN_DIR, "/tmp/bin", "--setenv", "PATH", "/tmp/bin:/usr/bin"]
    options += ["--chdir", "/", "--tmpfs", "/var/lib"]
    for mount in container["volumeMounts"]:
        (source := node / paths[mount["name"]].lstrip("/")).mkdir(parents=True, exist_ok=True)
        options += ["--ro-bind" if mount.get("readOnly") else "--bind", source, mount["mountPath"]]
    for variable in container["env"]:
        options += ["--setenv", variable["name"], variable["value"]]
    for path in ("/run", "/tmp", "/var/lib", "/var/tmp"):
        options += ["--remount-ro", path]
    return container, sandbox(*options)


@pytest.mark.root
def test_a_pod_uses_the_daemon_set(tmp_path):
    server, in_server = pod("daemonset.yaml", tmp_path)
    job, in_job = pod("job.yaml", tmp_path)
    user = str(job["securityContext"]["runAsUser"])
    in_job += ["setpriv", "--reuid", user, "--regid", user, "--clear-groups"]
    probe = [*in_server, *server["readinessProbe"]["exec"]["command"]]
    command = [*in_server, "--cap-drop", "ALL", *server["command"]]

    for step in (["put", "name", "/etc/passwd"], ["get", "name", "-o", "-"]):
        with subprocess.Popen(command, env=ENVIRONMENT) as daemon:
            try:
                wait_until(lambda: subprocess.call(probe, env=ENVIRONMENT) == 0, "readiness")
                output = run([*in_job, "kerncache", *step]).stdout
                caller = json.loads(run([*in_job, "kerncache", "status", "--json"]).stdout)[
                    "caller"
                ]
            finally:
                daemon.kill()
        wait_until(lambda: subprocess.call(probe, env=ENVIRONMENT) != 0, "the pod to end")
    assert output.startswith("root:") and caller != "root"


def test_the_batch_script_keeps_the_cache_for_the_next_job(tmp_path):
    """Slurm kills all of a job's processes, and here gives each job a /tmp of its own."""
    stand_ins = {
        "scontrol": "echo node1; echo node2",
        "srun": 'exec "$@"',
        "torchrun": 'shift $(($# - 1)); exec sh -c "$1"',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (scratch := tmp_path / "scratch").mkdir()
    job = sandbox(*showing(BIN_DIR, REPOSITORY, tmp_path), "--bind", scratch, "/tmp/local")
    variables = dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOB_NODELIST", "SLURM_JOB_NUM_NODES"], "2")
    variables |= {"NODE_SCRATCH": "/tmp/local/me", "PATH": f"{tmp_path}:{ENVIRONMENT['PATH']}"}
    run([*job, CLUSTER / "slurm.sh", "kerncache put name /etc/passwd"], **variables)
    later = run([*job, CLUSTER / "slurm.sh", "kerncache get name -o -"], **variables)
    assert later.stdout.startswith("root:")
