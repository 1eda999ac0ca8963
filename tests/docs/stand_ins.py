"""stand_ins.py PROGRAM ARGUMENT...: takes the place of a program in the shell examples."""

import argparse
import functools
import itertools
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
# Programs that need a network, a cluster or a whole machine. They do nothing.
IDLE = ["adduser", "apptainer", "apt", "docker", "install", "journalctl", "kubectl", "pip"]
IDLE += ["pytest", "sbatch", "scontrol", "systemctl", "tar"]
# Programs that would run a model.
JOBS = ["torchrun", "vllm"]


@functools.cache
def targets():
    declarations = (
        r"(?:add_custom_target|add_executable|kerncache_(?:library|program|test))\(([\w-]+)"
    )
    folders = [REPOSITORY / name for name in ("client", "cmake", "deploy", "server", "tests")]
    files = [f for d in folders for name in ("CMakeLists.txt", "*.cmake") for f in d.rglob(name)]
    return {name for file in files for name in re.findall(declarations, file.read_text())}


def job(*args):
    from kerncache import Client, Key

    Path(os.environ["VLLM_CACHE_ROOT"], "torch_compile_cache").mkdir(exist_ok=True)
    Client().put(Key("kernel", kind="triton"), b"compiled")


def kerncache(*args):
    """The real one, which is forgiven for lacking a GPU or a bucket."""
    program = Path(os.environ["REAL_PROGRAMS"], "kerncache")
    if not {"prefetch", "tune", "--remote"}.intersection(args):
        os.execv(program, [program, *args])
    result = subprocess.run([program, *args], stderr=subprocess.PIPE, text=True)
    sys.stderr.write(result.stderr)
    is_forgiven = re.search("cannot tune|without --remote", result.stderr)
    return 0 if is_forgiven else result.returncode


def kerncached(*args):
    """The real one, for which the service's files are in the sandbox's /tmp."""
    words = [arg.replace("/etc/kerncache", "deploy").replace("/var/lib", "/tmp") for arg in args]
    program = Path(os.environ["REAL_PROGRAMS"], "kerncached")
    os.execv(program, [program, *words])


def python(*args):
    """A script of ours gets as far as parsing its arguments. Any other is a job."""
    if args[0] == "-c":
        os.execv(sys.executable, [sys.executable, *args])
    if args[:2] == ("-m", "kerncache"):  # Each `doctor` would wait for it to import torch.
        os.execv(sys.executable, [sys.executable, *args, "--help"])
    if not args[0].startswith("tests/"):
        return job()
    parse = argparse.ArgumentParser.parse_args
    argparse.ArgumentParser.parse_args = lambda *parser: (parse(*parser), sys.exit(0))
    sys.argv, sys.path[0] = list(args), os.path.dirname(args[0])
    runpy.run_path(args[0], run_name="__main__")


def cmake(*args):
    presets = json.loads((REPOSITORY / "CMakePresets.json").read_text())["configurePresets"]
    known = {"--preset": {preset["name"] for preset in presets}, "--target": targets()}
    if known.keys() & args:  # Else it builds a project of the reader's.
        for option, value in itertools.pairwise(args):
            assert value in known.get(option, [value]), f"there is no {option} {value}"


def grpcurl(*args):
    from google.protobuf import descriptor_pool, json_format, message_factory
    from kerncache.v1 import admin_pb2, tuner_pb2  # noqa: F401

    method = descriptor_pool.Default().FindMethodByName(args[-1].replace("/", "."))
    request = message_factory.GetMessageClass(method.input_type)()
    json_format.Parse(args[args.index("-d") + 1], request)


def launcher(*args):
    words = list(args)
    while words[0].startswith("-"):
        del words[: 2 if words[0] == "-u" else 1]
    os.execvp(words[0], words)


STAND_INS = {
    **dict.fromkeys(IDLE, lambda *args: None),
    **dict.fromkeys(JOBS, job),
    **dict.fromkeys(["python", "python3"], python),
    **dict.fromkeys(["srun", "sudo"], launcher),
    "cmake": cmake,
    "grpcurl": grpcurl,
    "kerncache": kerncache,
    "kerncached": kerncached,
}

if __name__ == "__main__":
    sys.exit(STAND_INS[sys.argv[1]](*sys.argv[2:]))
