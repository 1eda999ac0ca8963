"""The files in deploy/cluster. Their commands are run in a sandbox, for want of a cluster."""

import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from support.compilers import write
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


@pytest.mark.parametrize("name", ["daemonset.yaml", "job.yaml", "shared.yaml"])
def test_a_manifest_fits_the_schema_of_kubernetes(name):
    validator = pytest.importorskip("kubernetes_validate")
    for resource in yaml.safe_load_all((CLUSTER / name).read_text()):
        validator.validate(resource, "1.33", strict=True)


def source_of(volume, node):
    """Returns a directory that stands for a volume. Those that nodes share are beside `node`."""
    claim, config = yaml.safe_load_all((CLUSTER / "shared.yaml").read_text())
    is_own = "hostPath" in volume
    source = node / volume["hostPath"]["path"][1:] if is_own else node.with_name(volume["name"])
    source.mkdir(parents=True, exist_ok=True)
    if "configMap" in volume:
        assert volume["configMap"]["name"] == config["metadata"]["name"]
        write(source, config["data"])
    elif not is_own:
        assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    return source


def pod(name, node):
    """Returns the container of a manifest, and the words that run a command in its place."""
    spec = yaml.safe_load((CLUSTER / name).read_text())["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    sources = {volume["name"]: source_of(volume, node) for volume in spec["volumes"]}
    # The checkout may be in a home that the pod's user cannot enter.
    options = ["--ro-bind", BIN_DIR, "/tmp/bin", "--setenv", "PATH", "/tmp/bin:/usr/bin"]
    options += ["--chdir", "/", "--tmpfs", "/var/lib"]
    for mount in container["volumeMounts"]:
        source = sources[mount["name"]]
        options += ["--ro-bind" if mount.get("readOnly") else "--bind", source, mount["mountPath"]]
    for variable in container["env"]:
        options += ["--setenv", variable["name"], variable["value"]]
    for path in ("/run", "/tmp", "/var/lib", "/var/tmp"):
        options += ["--remount-ro", path]
    return container, sandbox(*options)


@pytest.mark.root
def test_a_pod_gets_what_one_on_another_node_has_put(tmp_path):
    steps = {"first": "put name /etc/passwd && kerncache flush", "second": "get name -o -"}
    for node, step in steps.items():
        server, in_server = pod("daemonset.yaml", tmp_path / node)
        job, in_job = pod("job.yaml", tmp_path / node)
        user = str(job["securityContext"]["runAsUser"])
        in_job += ["setpriv", "--reuid", user, "--regid", user, "--clear-groups", "sh", "-c"]
        probe = [*in_server, *server["readinessProbe"]["exec"]["command"]]
        command = [*in_server, "--cap-drop", "ALL", *server["command"]]
        with subprocess.Popen(command, env=ENVIRONMENT) as daemon:
            try:
                wait_until(lambda p=probe: subprocess.call(p, env=ENVIRONMENT) == 0, "readiness")
                output = run([*in_job, f"kerncache {step}"]).stdout
                status = json.loads(run([*in_job, "kerncache status --json"]).stdout)
            finally:
                daemon.kill()
    assert output.startswith("root:") and status["caller"] != "root"


def test_the_recipes_install_into_an_externally_managed_python(tmp_path):
    pip = ["/usr/bin/python3", "-m", "pip"]
    if not list(Path("/usr/lib").glob("python3*/EXTERNALLY-MANAGED")) or subprocess.call(
        [*pip, "--version"]
    ):
        pytest.skip("needs a system Python that is externally managed, and its pip")
    with zipfile.ZipFile(tmp_path / "kerncache-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("kerncache-1.dist-info/METADATA", "Name: kerncache\nVersion: 1\n")
        wheel.writestr("kerncache-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    for recipe in instructions("installed")["RUN"], section("post"):
        command = re.search(r"\S+ pip install .*", recipe)[0].replace(
            " pip ", f" {shlex.join(pip)} "
        )
        command = re.sub("/context|/opt", str(tmp_path), command)
        variables = {"PIP_DRY_RUN": "1", "PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}
        assert "Would install kerncache-1" in run(["sh", "-c", command], **variables).stdout


def test_the_batch_script_starts_the_next_job_warm_on_another_node(tmp_path):
    """Slurm kills all of a job's processes, and here the jobs have only $SCRATCH in common."""
    stand_ins = {
        "scontrol": "echo node1; echo node2",
        "srun": '[ "$SRUN_CPUS_PER_TASK" -ge 8 ] && exec "$@"',
        "torchrun": 'shift $(($# - 1)); exec sh -c "$1"',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (scratch := tmp_path / "scratch").mkdir()
    job = sandbox(*showing(BIN_DIR, REPOSITORY, tmp_path), "--bind", scratch, "/tmp/scratch")
    variables = dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOB_NODELIST", "SLURM_JOB_NUM_NODES"], "2")
    variables |= {"SCRATCH": "/tmp/scratch", "PATH": f"{tmp_path}:{ENVIRONMENT['PATH']}"}
    run([*job, CLUSTER / "slurm.sh", "kerncache put name /etc/passwd"], **variables)
    later = run([*job, CLUSTER / "slurm.sh", "kerncache get name -o -"], **variables)
    assert later.stdout.startswith("root:")
